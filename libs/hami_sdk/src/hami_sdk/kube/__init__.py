"""The client of the Kubernetes API server: calls, watches, events and background writes."""
