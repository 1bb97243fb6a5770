"""The HTTP server that kube-scheduler calls."""
