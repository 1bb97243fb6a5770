"""Running plugins: their pipelines, their deadlines and their background work."""
