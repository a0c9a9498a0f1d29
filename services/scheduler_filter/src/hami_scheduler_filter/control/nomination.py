"""Writes a pod's `nominatedNodeName`.

A nominated pod counts as being on its node. So when a nomination is withdrawn, kube-scheduler acts as if a pod had
left a node: it tries all the pods again that lacked resources, up to the nominated pod's priority.
"""

import asyncio

import msgspec

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Model, Object, Pod

_MAX_TRIES = 5
_WRITE_TIMEOUT = 2  # The API server may wait up to 30 s for a webhook that does not answer.


class _Nomination(Model):
    nominated_node_name: str = ""


class _NominatedPod(Object):
    status: _Nomination = msgspec.field(default_factory=_Nomination)


async def nominate(api: Api, pod: Ref, version: str, node: str) -> None:
    """Sets the nomination, or with no node clears it, if the pod still has that version. Raises ApiError."""
    patch = {"metadata": {"resourceVersion": version}, "status": {"nominatedNodeName": node or None}}
    try:
        async with asyncio.timeout(_WRITE_TIMEOUT):
            await api.call("PATCH", f"{path_of('pods', pod.namespace, pod.name)}/status", patch)
    except TimeoutError:
        raise ApiError(0, "the API server did not answer in time") from None


async def withdraw_a_nomination(api: Api, pod: Pod, node: str) -> bool:
    """Nominates the pod for that node, and takes that back. Raises ApiError.

    From 1.33, this is the one write to a waiting pod that has pods tried again which lacked resources.

    Returns False if the pod is gone, or has a nomination of kube-scheduler's. If only the first write lands, the
    nomination stays until kube-scheduler next tries the pod, within five minutes.
    """
    if not await _replace_nomination(api, pod, "", node):
        return False
    await _replace_nomination(api, pod, node, "")
    return True


async def _replace_nomination(api: Api, pod: Pod, old: str, new: str) -> bool:
    path = path_of("pods", pod.metadata.namespace, pod.metadata.name)
    for _ in range(_MAX_TRIES):
        current = await api.get(path, _NominatedPod)
        if current is None or current.metadata.uid != pod.metadata.uid or current.status.nominated_node_name != old:
            return False
        try:
            await nominate(api, Ref.of(pod), current.metadata.resource_version, new)
            return True
        except ApiError as error:
            if error.status != 409:
                raise
    return False
