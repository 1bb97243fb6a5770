"""Keeping a gang's members close together, in the fewest domains of each level."""
