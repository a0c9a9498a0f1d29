"""Binds a pod that the filter has placed, and records its grant, in one write. It keeps no state."""
