"""The annotations and labels with which a pod's owner steers its placement."""

NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
SCORING_WEIGHTS = "hami.io/device-scoring-weights"
POD_GROUP = "scheduling.x-k8s.io/pod-group"  # This one is a label.
POD_GROUP_SIZE = "hami.io/pod-group-size"
MOVABLE = "hami.io/movable"
