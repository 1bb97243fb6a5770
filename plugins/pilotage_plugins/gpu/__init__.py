"""The parts of GPUPacking and GPUShare."""
