"""The commands that read the past from Prometheus: `hami report` and `hami advise`."""
