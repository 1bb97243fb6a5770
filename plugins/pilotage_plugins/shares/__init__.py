"""The parts of FairShare."""
