"""Benchmarks. Each runs its contenders in turn, repeats, and reports ratios within the run."""
