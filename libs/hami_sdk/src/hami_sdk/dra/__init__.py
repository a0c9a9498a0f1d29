"""Dynamic Resource Allocation: the devices that claims select, and what each claim holds in the ledger."""
