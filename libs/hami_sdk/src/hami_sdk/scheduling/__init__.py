"""Decisions that concern more than one pod. The scheduler filter and the simulator both run them.

This package does no I/O and reads no clock. `now` is a monotonic time in seconds, and `unix_now` is the time of day.

- `state` joins the parts that remember something: `queue`, `reservations`, `gangs` and `victims`.
- `actions` read the state and return plans. A new kind of decision is a new module there.
- `reserve` applies plans to the state. Whatever needs the API server is left to the caller.
"""
