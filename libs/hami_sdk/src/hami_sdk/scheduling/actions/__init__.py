"""Each action reads the state and returns a plan. It reserves nothing, and books only in its caller's `Draft`."""
