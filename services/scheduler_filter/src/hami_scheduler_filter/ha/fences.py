"""A fence is a write to a pod that changes its version. The API server then refuses any Binding for an older one."""

import secrets

import msgspec

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.wire import keys

_decode = msgspec.json.Decoder(Pod).decode


def is_fenced_at_takeover(pod: Pod, admission: AdmissionConfig) -> bool:
    """A new leader leaves other schedulers' pods alone, unless one of our leaders has prepared a bind for them."""
    return admission.scheduler_name in ("", pod.spec.scheduler_name) or keys.FENCE in pod.metadata.annotations


async def fence(api: Api, pod: Ref) -> Pod | None:
    """Returns the pod after the write, bound or not, or None if it is gone. Raises ApiError if it may be unfenced."""
    path, token = path_of("pods", pod.namespace, pod.name), secrets.token_hex(8)
    try:
        return _decode(await api.annotate(path, {keys.FENCE: token}, uid=pod.uid))
    except ApiError as error:
        was_refused = 400 <= error.status < 500 and error.status != 429
        if not was_refused:
            raise
    current = await api.get(path, Pod)
    if current is None or current.metadata.uid != pod.uid:
        return None
    if current.spec.node_name:
        return current
    # A policy forbids changes to the pod, or its annotations are full. One such pod must not block a new leader for
    # good, so its status is written instead.
    status = {"metadata": {"uid": pod.uid}, "status": {"message": f"{keys.FENCE}: {token}"}}
    return _decode(await api.call("PATCH", f"{path}/status", status))
