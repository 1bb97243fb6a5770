"""A cluster that comes from files, and the actions on it, which happen in memory."""
