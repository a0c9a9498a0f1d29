"""What happens to a pod when it is created: its changes, its refusals and its warnings."""
