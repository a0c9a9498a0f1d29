"""What the drivers say is really used, and what follows from it: closed memory, evictions and card-hours."""
