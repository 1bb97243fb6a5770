"""Making room by moving pods, each with its place held first."""
