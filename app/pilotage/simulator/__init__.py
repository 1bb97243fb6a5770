"""What would happen: kube-scheduler's queue in simulated time, in front of the real engine."""
