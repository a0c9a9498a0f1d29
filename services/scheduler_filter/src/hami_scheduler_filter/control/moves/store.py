"""Keeps the record of moves in one ConfigMap, which only the leader writes."""

import logging

import msgspec

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.objects import Object
from hami_sdk.scheduling.moves.record import MoveRecord

log = logging.getLogger(__name__)
_KEY = "moves.json"


class _ConfigMap(Object):
    data: dict[str, str] = {}


class MoveStore:
    """Each write names the version that it replaces, so a late write of an earlier leader undoes nothing."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self._api, self._namespace, self._name = api, namespace, name
        self._version: str | None = None  # It is empty if there is no ConfigMap, and None if that is not known.

    async def load(self) -> MoveRecord:
        """Raises ApiError."""
        stored = await self._api.get(path_of("configmaps", self._namespace, self._name), _ConfigMap)
        self._version = stored.metadata.resource_version if stored else ""
        try:
            return msgspec.json.decode(stored.data.get(_KEY, "{}") if stored else "{}", type=MoveRecord)
        except msgspec.DecodeError as error:
            log.warning("the ConfigMap %s/%s is unreadable, and is ignored: %s", self._namespace, self._name, error)
            return MoveRecord()

    async def find_version(self) -> None:
        """Call this before `save`. It makes a call only after a write has failed. Raises ApiError."""
        if self._version is None:
            await self.load()

    async def save(self, record: MoveRecord) -> None:
        """Raises ApiError."""
        version, self._version = self._version, None
        if version is None:
            raise ApiError(409, "the version of the record is not known")
        data = {_KEY: msgspec.json.encode(record).decode()}
        if version:
            patch = {"metadata": {"resourceVersion": version}, "data": data}
            reply = await self._api.call("PATCH", path_of("configmaps", self._namespace, self._name), patch)
        else:
            new = {"metadata": {"name": self._name}, "data": data}
            reply = await self._api.call("POST", path_of("configmaps", self._namespace), new)
        self._version = msgspec.json.decode(reply, type=Object).metadata.resource_version
