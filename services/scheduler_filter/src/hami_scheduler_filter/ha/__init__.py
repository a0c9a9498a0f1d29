"""Leader election, and what a new leader must do before it schedules."""
