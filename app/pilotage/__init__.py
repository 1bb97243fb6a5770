"""Pilotage, a kube-scheduler extender.

The public API is `pilotage.framework`, `pilotage.model` and `pilotage.testing`.
"""

__version__ = "0.2.0"
