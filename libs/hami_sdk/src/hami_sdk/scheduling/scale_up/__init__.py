"""Helps the Cluster Autoscaler and Karpenter to add a node for a pod that waits for cards.

Both compare a pod's requests with each node's totals, and call no extender. So they add no node for a pod that would
fit the sum of a node's free memory but no single card, nor for one that asks for a resource which no node has, such as
a percentage. Such a pod gets a *placeholder*: a pod that they understand, and that fits only a node with unused cards.

- `totals` has the autoscalers' view of the nodes.
- `review` finds the waiting pods that they overlook.
- `allowance` leaves out those that a quota or a queue's limit would keep waiting.
- `placeholder` has what a placeholder asks for.
"""
