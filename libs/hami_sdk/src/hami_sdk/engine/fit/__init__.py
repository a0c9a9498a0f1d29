"""Whether a request fits a node, and which cards it gets there."""
