"""Which gang a pod says that it is in, and how large."""

from msgspec import field

from hami_sdk.model import pod_keys
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Model, Object, Pod

MAX_GANG_SIZE = 4096


class _PodGroupSpec(Model):
    min_member: int = 0


class PodGroup(Object):
    """The PodGroup of the scheduler-plugins project, which gives a gang's size."""

    spec: _PodGroupSpec = field(default_factory=_PodGroupSpec)


def gang_of(pod: Pod) -> str:
    """`namespace/group`, or "" for a pod in none."""
    group = pod.metadata.labels.get(pod_keys.POD_GROUP)
    return f"{pod.metadata.namespace}/{group}" if group else ""


def stated_size(pod: Pod) -> int | None:
    """Raises ErrInvalidDeviceRequest."""
    if (text := pod.metadata.annotations.get(pod_keys.POD_GROUP_SIZE)) is None:
        return None
    size = text.strip()
    if not (size.isdecimal() and len(size) < 10 and 1 <= int(size) <= MAX_GANG_SIZE):
        rule = f"must be a whole number from 1 to {MAX_GANG_SIZE}"
        raise ErrInvalidDeviceRequest(f"annotation {pod_keys.POD_GROUP_SIZE} is {text[:40]!r}, which {rule}")
    return int(size)
