"""The cluster as this replica's watches show it."""
