"""Each action reads the state and returns a plan. It reserves nothing, and leaves the ledger as it was."""
