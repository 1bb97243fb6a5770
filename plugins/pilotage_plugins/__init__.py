"""Pilotage's own plugins, one file each. They use the same API and entry points as any other."""
