"""What is wrong with a cluster, as far as scheduling goes, and what to do about it."""

from pilotage.insight.diagnosis.report import Report, diagnose
from pilotage.insight.steps import Steps, finish

__all__ = ["Report", "Steps", "diagnose", "finish"]
