"""How large a pod may be. The filter serves one pod at a time, so none may keep it for long."""

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod

MAX_CONTAINERS = 1024
MAX_REQUESTS = 64  # This counts the containers that ask for devices.
MAX_CARDS_ASKED = 512  # This is for all of a pod's containers together, whose grant must fit in its annotations.
MAX_IDS_SELECTED = 4096  # This limit and the next are for one annotation.
MAX_MODELS_SELECTED = 64
MAX_TOLERATIONS = 256
MAX_NODE_RULES = 128  # This limit and the next are for required node affinity, and again for preferred.
MAX_NODE_VALUES = 8192
MAX_POD_TERMS = 16  # This limit and the next two are for pod affinity, anti-affinity and topology spread together.
MAX_POD_RULES = 64
MAX_POD_VALUES = 256
MAX_HOST_PORTS = 256


def at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ErrInvalidDeviceRequest(f"the pod has {count} {what}; the limit is {limit}")


def check_containers(pod: Pod) -> None:
    at_most(MAX_CONTAINERS, len(pod.containers), "containers")
