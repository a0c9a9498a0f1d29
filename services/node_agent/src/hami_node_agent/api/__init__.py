"""The gRPC services: one for the device plugins, and one that reports usage to the scheduler filter."""
