"""The cards that the device plugins report, and what the agent publishes about them on the Node."""
