"""The record of a pod's dynamic MIG instances. The scheduler says where each goes; the plugin adds what it made."""

from typing import Annotated

from msgspec import Meta, Struct, field

from hami_sdk.model.errors import WireError
from hami_sdk.wire.inventory import Count, MigPlacement, decode_json

MIG_ALLOCATIONS = "hami.io/vgpu-mig-allocations"
_Text = Annotated[str, Meta(min_length=1)]


class MigAllocation(Struct, frozen=True, omit_defaults=True):
    """One MIG instance of one container."""

    position: Count = field(name="containerIndex")
    index: Count = field(name="deviceIndex")  # This counts within the container's shares.
    card: _Text = field(name="gpuUUID")
    profile: _Text
    placement: MigPlacement
    mig_uuid: str | None = field(name="migUUID", default=None)
    gpu_instance: int | None = field(name="gpuInstanceID", default=None)
    compute_instance: int | None = field(name="computeInstanceID", default=None)


def decode_mig_allocations(text: str) -> list[MigAllocation]:
    entries = decode_json(text, list[MigAllocation])
    if len({(entry.position, entry.index) for entry in entries}) < len(entries):
        raise WireError("two MIG entries have the same containerIndex and deviceIndex")
    if any([e.mig_uuid, e.gpu_instance, e.compute_instance].count(None) in (1, 2) for e in entries):
        raise WireError("a MIG entry has only some of migUUID, gpuInstanceID and computeInstanceID")
    return entries
