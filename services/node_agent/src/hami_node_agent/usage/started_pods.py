"""Remembers which pods our plugins have started. One that an earlier plugin started may have other limits."""

import logging
from collections.abc import Collection
from pathlib import Path

from hami_sdk.plugin.files import make_folder

log = logging.getLogger(__name__)


class StartedPods:
    """Keeps an empty file for each pod, in a folder that no container mounts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.uids = {path.name for path in folder.glob("*")}

    def add(self, uid: str) -> None:
        self.uids.add(uid)
        try:
            make_folder(self._folder)
            (self._folder / uid).touch()
        except OSError as error:
            log.warning("after a restart of this agent, pod %s will not be evicted for its memory: %s", uid, error)

    def keep_only(self, live: Collection[str]) -> None:
        for uid in [uid for uid in self.uids if uid not in live]:
            self.uids.remove(uid)
            try:
                (self._folder / uid).unlink(missing_ok=True)
            except OSError as error:
                log.debug("cannot forget pod %s: %s", uid, error)
