"""The read-only page at `/`."""

from pilotage.server.dashboard.routes import dashboard_routes

__all__ = ["dashboard_routes"]
