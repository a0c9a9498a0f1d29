"""Builds the services' images from deploy/images/Dockerfile, with no Docker engine and no image registry."""
