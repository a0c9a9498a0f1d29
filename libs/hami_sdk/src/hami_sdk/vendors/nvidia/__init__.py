"""NVIDIA: slices held by a limiter, dynamic MIG, link topology, and cards exported to other nodes."""
