"""How large a pod may be. The filter serves one pod at a time, so none may keep it for long."""

from collections.abc import Sequence

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.request import Request

MAX_CONTAINERS = 1024
MAX_REQUESTS = 64  # containers with devices
MAX_CARDS_ASKED = 512  # over all of a pod's containers; their grant must also fit its annotations
MAX_IDS_SELECTED = 4096  # in one annotation, as is the next
MAX_MODELS_SELECTED = 64
MAX_TOLERATIONS = 256
MAX_PREFERENCES = 128
MAX_PREFERRED_VALUES = 8192


def at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ErrInvalidDeviceRequest(f"the pod has {count} {what}; the limit is {limit}")


def check_containers(pod: Pod) -> None:
    at_most(MAX_CONTAINERS, len(pod.containers), "containers")


def check_requests(pod: Pod, requests: Sequence[Request]) -> None:
    """Raises ErrInvalidDeviceRequest."""
    check_containers(pod)
    if len(requests) > MAX_REQUESTS:
        raise ErrInvalidDeviceRequest(f"{len(requests)} containers ask for devices; the limit is {MAX_REQUESTS}")
    if len(requests) > 1:  # they can share cards, whereas one container gets no more than a node has
        at_most(MAX_CARDS_ASKED, sum(request.amounts.count for request in requests), "cards in its requests")
    annotations = pod.metadata.annotations
    for vendor in dict.fromkeys(request.vendor for request in requests):
        for limit, pairs in (MAX_IDS_SELECTED, vendor.id_selectors), (MAX_MODELS_SELECTED, vendor.model_selectors):
            for key in (key for pair in pairs for key in pair if key in annotations):
                at_most(limit, annotations[key].count(",") + 1, f"names in annotation {key}")
