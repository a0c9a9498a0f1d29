"""Kubernetes objects, quantities, selectors, device requests and policies, as plain data."""
