"""Gangs: who is in which, planning them whole, and holding their binds."""
