"""Annotation and label names that belong to no vendor."""

# Written on pods by the scheduler and the node.
ASSIGNED_NODE = "hami.io/vgpu-node"  # an annotation and a label
ASSIGNED_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"  # allocating, then success or failed
FENCE = "hami.io/fence"
TRACE_CONTEXT = "hami.io/traceparent"

# Written on pods by their owners.
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
SCORING_WEIGHTS = "hami.io/device-scoring-weights"
POD_GROUP = "scheduling.x-k8s.io/pod-group"  # a label
POD_GROUP_SIZE = "hami.io/pod-group-size"

# Written on nodes.
CORDON = "hami.io/device-cordon"
NODE_LOCK = "hami.io/mutex.lock"
CAMBRICON_LOCK = "cambricon.com/dsmlu.lock"  # a bare time, with no owner

WEBHOOK_OPT_OUT = ("hami.io/webhook", "ignore")  # a label of pods and namespaces, with its value


def comma_list(text: str) -> list[str]:
    return [item for piece in text.split(",") if (item := piece.strip())]


def is_true(text: str) -> bool:
    """The spellings that Go's ParseBool accepts, as HAMi's annotations are read with it."""
    return text in ("1", "t", "T", "true", "True", "TRUE")
