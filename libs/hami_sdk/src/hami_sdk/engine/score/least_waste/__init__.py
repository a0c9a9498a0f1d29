"""The `least-waste` policy: a pod goes where the cluster loses the least capacity that its usual pods could use.

`distribution` counts what the cluster's pods request. From that, `fill` estimates how much of a card's free capacity
will ever be used, and `node_value` what a whole node is worth. `workload` keeps them up to date.
"""
