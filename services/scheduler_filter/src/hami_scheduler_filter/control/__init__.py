"""Runs the scheduling decisions against the live cluster."""
