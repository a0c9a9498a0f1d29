"""What the agent does for other schedulers: those of HAMi and Volcano."""
