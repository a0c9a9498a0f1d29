"""A fence is a write to a pod that changes its version. No Binding made for an earlier version can land after it."""

import secrets

import msgspec

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.wire import keys

_decode = msgspec.json.Decoder(Pod).decode


async def fence(api: Api, pod: Ref) -> Pod | None:
    """The pod after the write, bound or not; None if it is gone. Raises ApiError if nothing is certain."""
    path, token = path_of("pods", pod.namespace, pod.name), secrets.token_hex(8)
    try:
        return _decode(await api.annotate(path, {keys.FENCE: token}, uid=pod.uid))
    except ApiError as error:
        if not 400 <= error.status < 500 or error.status == 429:
            raise
    current = await api.get(path, Pod)
    if current is None or current.metadata.uid != pod.uid:
        return None
    # A policy refuses changes to it, or its annotations are full. One such pod must not stop a new leader for good.
    status = {"metadata": {"uid": pod.uid}, "status": {"message": f"{keys.FENCE}: {token}"}}
    return current if current.spec.node_name else _decode(await api.call("PATCH", f"{path}/status", status))
