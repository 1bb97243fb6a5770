"""The ways in which workloads say that their pods are a gang."""
