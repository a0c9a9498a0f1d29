"""Keeps a container from starting with a reply that was made for another.

Allocate names no pod, so the node agent has to infer it, and the kubelet can mislead it. But the kubelet then stores
the reply under the pod's UID, and calls PreStartContainer before each start. That is the first moment of certainty.
"""

from collections.abc import Iterable, Sequence

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.checkpoint import StoredReply
from hami_sdk.plugin.driver import Reply, Tenant

# This is an annotation of the reply. It goes to the container runtime, and never onto the pod.
_ALLOCATED_FOR = "hami.io/allocated-for"


def mark_reply(reply: Reply, tenant: Tenant) -> None:
    reply.annotations[_ALLOCATED_FOR] = f"{tenant.pod.metadata.uid}/{tenant.container.name}"


def check_start(stored: Iterable[StoredReply], resource: str, device_ids: Sequence[str]) -> None:
    """Raises HamiError unless the container that holds these devices got its own reply.

    Several containers of one pod can hold the same devices, because an init container's are used again.
    """
    holders = [each for each in stored if each.resource_name == resource and each.holds(device_ids)]
    if not holders:
        raise HamiError(f"the kubelet's checkpoint does not show which container holds these devices of {resource}")
    for holder in holders:
        own = f"{holder.pod}/{holder.container_name}"
        annotations = Reply.FromString(holder.reply or b"").annotations
        made_for = annotations.get(_ALLOCATED_FOR, own)  # The plugin that we replaced left no mark.
        if made_for != own:
            raise HamiError(f"container {own} was handed the share of {made_for}, and must not start: delete its pod")
