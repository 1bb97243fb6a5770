"""Who must leave so that a pod or gang fits, and having them leave."""
