"""Converts `Tenant` and `NodeView` to and from their gRPC messages."""

from collections.abc import Mapping
from functools import lru_cache

import msgspec

from hami_sdk.model.objects import Pod
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.wire.slots import Share, decode_slots, encode_slots

_CACHE_SIZE = 512  # Each Allocate carries all the node's grants, and few have changed since the last one.
_decode_pod = msgspec.json.Decoder(Pod).decode


@lru_cache(_CACHE_SIZE)
def _encode_slot(shares: tuple[Share, ...]) -> str:
    return encode_slots([shares])


@lru_cache(_CACHE_SIZE)
def _decode_slot(text: str) -> tuple[Share, ...]:
    return tuple(decode_slots(text)[0])


def pack_tenant(tenant: Tenant) -> wire.Tenant:
    uid, shares = tenant.pod.metadata.uid, _encode_slot(tuple(tenant.shares))
    return wire.Tenant(
        pod_uid=uid, word=tenant.word, position=tenant.position, shares=shares, claim_folder=tenant.claim_folder
    )


def unpack_tenant(message: wire.Tenant, pods: Mapping[str, Pod]) -> Tenant:
    return Tenant(
        pods[message.pod_uid], message.word, message.position, _decode_slot(message.shares), message.claim_folder
    )


def pack_view(view: NodeView) -> wire.View:
    pods = {pod.metadata.uid: msgspec.json.encode(pod) for pod in view.pods}
    tenants = map(pack_tenant, view.tenants)
    return wire.View(
        node=view.name,
        labels=view.labels,
        live=sorted(view.live),
        pods=pods,
        tenants=tenants,
        container_runtime=view.container_runtime,
        claims=sorted(view.claims),
    )


def unpack_view(message: wire.View) -> NodeView:
    pods = {uid: _decode_pod(pod) for uid, pod in message.pods.items()}
    tenants = [unpack_tenant(tenant, pods) for tenant in message.tenants]
    return NodeView(
        message.node,
        dict(message.labels),
        frozenset(message.live),
        list(pods.values()),
        tenants,
        message.container_runtime,
        frozenset(message.claims),
    )
