"""Decisions that concern more than one pod. The scheduler filter and the simulator both run them.

This package does no I/O and reads no clock of its own. `now` is a monotonic time in seconds, and `unix_now` is the time
of day.

- `state` joins the parts that remember something: `queue`, `reservations`, `gangs`, `holds`, `victims` and `searches`.
- `actions` read the state and return plans, in steps. A new kind of decision is a new module there.
- `reserve`, `assemble` and `preemptors` apply plans to the state, for a pod, a gang and a preemption. Whatever needs
  the API server is left to the caller.
- `turns` decides which waiting pod is served first, and `hold_review` which get holds.
- `offers` is about the nodes that kube-scheduler has not offered.
"""
