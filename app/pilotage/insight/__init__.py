"""Answers about a cluster that change nothing in it: `explain` and `diagnose`."""
