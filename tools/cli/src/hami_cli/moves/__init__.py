"""`hami defrag`, `cordon`, `uncordon` and `drain`."""
