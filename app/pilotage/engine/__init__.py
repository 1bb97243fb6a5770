"""The pipeline and the verbs. It knows no plugin by name, and neither HTTP nor the API server."""
