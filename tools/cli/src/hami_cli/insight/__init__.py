"""The subcommands that read the scheduler filter's ledger: explain, check, top, quota and dashboard."""
