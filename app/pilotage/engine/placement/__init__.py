"""Where a pod or gang would go. All of it happens in trials, and holds no room."""
