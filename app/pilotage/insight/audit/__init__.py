"""The running pods that a policy would refuse where they are."""

from pilotage.insight.audit.report import Report, Verdict, audit

__all__ = ["Report", "Verdict", "audit"]
