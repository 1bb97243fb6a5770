"""Load tests and benchmarks. They talk only to servers on loopback that they start themselves."""
