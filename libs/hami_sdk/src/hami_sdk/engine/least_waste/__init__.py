"""The `least-waste` policy: a pod goes where the cluster loses the least room that its usual pods could use.

`mix` counts what the cluster's pods ask for. From that, `fill` says how much of a card's free room will ever be used,
and `appraisal` what a whole node is worth. `census.Census` keeps them up to date and advises the engine.
"""
