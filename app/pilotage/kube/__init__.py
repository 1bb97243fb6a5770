"""Everything that talks to the API server: credentials, the client, the watchers and the writes."""
