"""Reads the Kubernetes objects in users' files, and finds the pods that they would make."""
