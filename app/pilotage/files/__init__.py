"""Reading JSON and YAML as people have them, and writing it back."""
