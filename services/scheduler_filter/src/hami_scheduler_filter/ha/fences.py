"""A fence is a write to a pod that changes its version. The API server then refuses any Binding for an older one."""

import asyncio
import secrets
from contextlib import suppress

import msgspec

from hami_sdk.admission.config import AdmissionConfig, scheduler_of
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.wire import keys

_decode = msgspec.json.Decoder(Pod).decode
_ANNOTATE_TIMEOUT = 2  # The API server may wait up to 30 s for a webhook that does not answer.


def is_ours_to_place(pod: Pod, admission: AdmissionConfig) -> bool:
    """Other schedulers' pods are left alone, unless one of our leaders has prepared a bind for them."""
    return admission.scheduler_name in ("", scheduler_of(pod)) or keys.FENCE in pod.metadata.annotations


async def wake(api: Api, pod: Ref) -> Pod:
    """Changes an annotation, which is a fence and also makes kube-scheduler try the pod again. Raises ApiError."""
    path = path_of("pods", pod.namespace, pod.name)
    return _decode(await api.annotate(path, {keys.FENCE: secrets.token_hex(8)}, uid=pod.uid))


async def fence(api: Api, pod: Ref) -> Pod | None:
    """Returns the pod after the write, bound or not, or None if it is gone. Raises ApiError if it may be unfenced."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(_ANNOTATE_TIMEOUT):
            return await wake(api, pod)
    path = path_of("pods", pod.namespace, pod.name)
    current = await api.get(path, Pod)
    if current is None or current.metadata.uid != pod.uid:
        return None
    if current.spec.node_name:
        return current
    # A policy forbids changes to the pod, a webhook for them is down, or its annotations are full. Few rules cover its
    # status too. kube-scheduler ignores this write, so it wakes nothing.
    status = {"metadata": {"uid": pod.uid}, "status": {"message": f"{keys.FENCE}: {secrets.token_hex(8)}"}}
    return _decode(await api.call("PATCH", f"{path}/status", status))
