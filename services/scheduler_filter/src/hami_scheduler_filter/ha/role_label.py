"""Keeps HAMi's `hami.io/scheduler-role` label on this replica's pod. The metrics Service selects the leader by it."""

import asyncio
import logging
from collections.abc import Callable

from hami_sdk.kube.api import Api, ApiError, path_of

log = logging.getLogger(__name__)
_CHECK_INTERVAL = 1


async def keep_role_label(api: Api, namespace: str, pod: str, is_leading: Callable[[], bool]) -> None:
    written = ""
    while True:
        role = "leader" if is_leading() else "follower"
        if role != written:
            try:
                patch = {"metadata": {"labels": {"hami.io/scheduler-role": role}}}
                await api.call("PATCH", path_of("pods", namespace, pod), patch)
                written = role
            except ApiError as error:
                written = ""  # The write may have taken effect, so the label's value is unknown.
                log.warning("labelling pod %s as %s: %s", pod, role, error)
        await asyncio.sleep(_CHECK_INTERVAL)
