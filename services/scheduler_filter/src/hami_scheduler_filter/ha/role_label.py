"""HAMi's `hami.io/scheduler-role` label on this replica's pod. The metrics Service selects the leader by it."""

import asyncio
import logging
from collections.abc import Callable

from hami_sdk.kube.api import Api, ApiError, path_of

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS = 1


async def keep_role_label(api: Api, namespace: str, pod: str, is_leading: Callable[[], bool]) -> None:
    written = ""
    while True:
        if (role := "leader" if is_leading() else "follower") != written:
            try:
                patch = {"metadata": {"labels": {"hami.io/scheduler-role": role}}}
                await api.call("PATCH", path_of("pods", namespace, pod), patch)
                written = role
            except ApiError as error:
                written = ""  # it may have happened all the same
                log.warning("labelling pod %s as %s: %s", pod, role, error)
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
