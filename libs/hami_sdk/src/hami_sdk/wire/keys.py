"""Annotation and label names that belong to no vendor. Those that a pod's owner writes are in `model.pod_keys`."""

# Written on pods by the scheduler and the node.
ASSIGNED_NODE = "hami.io/vgpu-node"  # This is both an annotation and a label.
ASSIGNED_NODE_SHORTENED = "hami.io/vgpu-node-shortened"  # This label replaces it if the name is too long.
ASSIGNED_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"  # It is `allocating`, and then `success` or `failed`.
FENCE = "hami.io/fence"
CLAIM_SHARES = "hami.io/claim-shares"
TRACE_CONTEXT = "hami.io/traceparent"

# Written on ResourceClaims and their templates by the webhook.
CLAIM_CAPACITY = "hami.io/capacity"

# Written on nodes.
CORDON = "hami.io/device-cordon"
NODE_LOCK = "hami.io/mutex.lock"
CAMBRICON_LOCK = "cambricon.com/dsmlu.lock"  # Its value is a time, with no owner.

WEBHOOK_OPT_OUT = ("hami.io/webhook", "ignore")  # This is a label of pods and namespaces, with its value.


def is_true(text: str) -> bool:
    """The spellings that Go's ParseBool accepts, as HAMi's annotations are read with it."""
    return text in ("1", "t", "T", "true", "True", "TRUE")
