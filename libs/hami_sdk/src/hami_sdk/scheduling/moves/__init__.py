"""Moves. A move is an eviction whose replacement has a place. Nothing here evicts anything."""
