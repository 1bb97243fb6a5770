"""Real use of CPU and memory, for LoadAware and TargetLoadPacking."""
