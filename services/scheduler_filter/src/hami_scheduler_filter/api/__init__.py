"""The calls that kube-scheduler, the webhook and the binder make."""
