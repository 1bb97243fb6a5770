"""A seeded churn on a real control plane, judged from the API server's history alone."""
