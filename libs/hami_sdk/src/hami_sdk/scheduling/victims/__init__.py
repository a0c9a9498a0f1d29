"""Which running pods would have to go for a more important one to fit. Nothing here evicts anything."""
