"""Decisions that concern more than one pod. The scheduler filter and the simulator both run them."""
