"""Answers the device plugins during Allocate: which container the call is for, and what it was granted."""
