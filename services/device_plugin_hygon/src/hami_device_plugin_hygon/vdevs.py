"""Virtual devices: a small file for each slice, which Hygon's runtime enforces.

Their folders' names are the only record, and are spelled as HAMi's plugin spells them, so either can take over.
"""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from hami_device_plugin_hygon.smi import Dcu
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.compute_units import has_ended, unit_ranges
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.plugin.files import make_folder, remove_orphans, write_file
from hami_sdk.wire.slots import Share

_MAX_PIPES_PER_CARD, _MAX_VDEVS_PER_NODE = 20, 200
MAX_UNITS = 128  # A virtual device has two masks of 64 bits.
_NAME = re.compile(r"([^_]+_[^_]+)_([0-9]+)_([0-9]+)_([0-9]+)_([0-9a-f]+)_([0-9a-f]+)")


class Vdev(NamedTuple):
    """One virtual device, as its folder's name describes it."""

    owner: str  # It has the form <pod UID>_<container>.
    card: int
    pipe: int
    number: int
    mask: int

    @property
    def pod(self) -> str:
        return self.owner.partition("_")[0]

    @property
    def units(self) -> list[int]:
        return [unit for unit in range(MAX_UNITS) if self.mask & (1 << unit)]

    @property
    def name(self) -> str:
        return "_".join([self.owner, str(self.card), str(self.pipe), str(self.number), *_hex_halves(self.mask)])


class Vdevs:
    """Creates and removes the files of the node's virtual devices."""

    def __init__(self, folder: Path, host_folder: Path) -> None:
        self._folder, self._host_folder = folder, host_folder

    def prepare_folders(self) -> None:
        """Raises OSError."""
        make_folder(self._folder)
        make_folder(self._host_folder)

    def provide(self, tenant: Tenant, share: Share, dcu: Dcu, number_inside: int, node: NodeView) -> Path:
        """Writes the file for one share, and returns its path. A repeated call gives the same virtual device."""
        existing = self._existing()
        # A card's index changes if another is missing after a reboot, so it only tells one container's cards apart.
        card_counts = {each.folder_name: len(each.shares) for each in node.tenants_on(dcu.id)}
        on_card = [
            vdev
            for vdev in existing
            if vdev.owner in card_counts and (card_counts[vdev.owner] == 1 or vdev.card == dcu.number)
        ]
        vdev = next((vdev for vdev in on_card if vdev.owner == tenant.folder_name), None)
        if vdev is None:
            mask = sum(1 << unit for unit in _choose_units(tenant, dcu, node, on_card))
            vdev = Vdev(tenant.folder_name, dcu.number, _free_pipe(on_card), self._free_number(existing), mask)
        folder = self._folder / vdev.name
        make_folder(folder)
        write_file(folder / "vdev0.conf", _describe(vdev, share, dcu, number_inside))
        write_file(self._host_copy(vdev.number), _describe(vdev, share, dcu, dcu.number))
        return folder / "vdev0.conf"

    def garbage_collect(self, live: Collection[str]) -> None:
        for vdev in self._existing():
            if vdev.pod not in live:
                self._host_copy(vdev.number).unlink(missing_ok=True)
        remove_orphans(self._folder, live)

    def _existing(self) -> list[Vdev]:
        vdevs = []
        for path in self._folder.glob("*"):
            if match := _NAME.fullmatch(path.name):
                owner, card, pipe, number, low_half, high_half = match.groups()
                mask = int(low_half, 16) | (int(high_half, 16) << 64)
                vdevs.append(Vdev(owner, int(card), int(pipe), int(number), mask))
        return vdevs

    def _host_copy(self, number: int) -> Path:
        return self._host_folder / f"vdev{number}.conf"

    def _free_number(self, existing: Sequence[Vdev]) -> int:
        for number in sorted(set(range(_MAX_VDEVS_PER_NODE)).difference(vdev.number for vdev in existing)):
            if not self._host_copy(number).exists():  # A file that is not ours was made with hy-smi.
                return number
        raise HamiError(f"the node has {_MAX_VDEVS_PER_NODE} virtual devices already")


def _free_pipe(on_card: Sequence[Vdev]) -> int:
    if not (free := set(range(_MAX_PIPES_PER_CARD)).difference(vdev.pipe for vdev in on_card)):
        raise HamiError(f"its card has {_MAX_PIPES_PER_CARD} virtual devices already")
    return min(free)


def _choose_units(tenant: Tenant, dcu: Dcu, node: NodeView, on_card: Sequence[Vdev]) -> list[int]:
    tenants = node.tenants_on(dcu.id)
    ended = {each.folder_name for each in tenants if has_ended(each)}
    held = {vdev.owner: vdev.units for vdev in on_card if vdev.owner not in ended}
    siblings = [each for each in tenants if each.pod.metadata.uid == tenant.pod.metadata.uid]
    # The pod's own units come first, in the order in which its containers took them. The free ones follow.
    choices = list(dict.fromkeys(unit for each in siblings for unit in held.get(each.folder_name, ())))
    choices += sorted(set(range(dcu.units)).difference(*held.values()))
    part = unit_ranges(siblings, dcu.id, lambda share: share.cores * dcu.units // 100)[tenant.position]
    if part.stop > len(choices):
        raise HamiError(f"it needs {part.stop} compute units of {dcu.id}, but only {len(choices)} are free")
    return choices[part]


def _hex_halves(mask: int) -> tuple[str, str]:
    return f"{mask % 2**64:016x}", f"{mask >> 64:016x}"


def _describe(vdev: Vdev, share: Share, dcu: Dcu, device: int) -> bytes:
    mask = vdev.mask  # An empty mask lets the container use all units.
    if share.cores and not mask:
        # The percentage is too small for one unit, so the container uses the last unit without reserving it.
        mask = 1 << (dcu.units - 1)
    lines = [
        f"PciBusId: {dcu.address.upper()}",
        *(f"cu_mask: 0x{half}" for half in _hex_halves(mask)),
        f"cu_count: {mask.bit_count()}",
        f"mem: {share.memory} MiB",
        f"device_id: {device}",
        f"vdev_id: {vdev.number}",
        f"pipe_id: {vdev.pipe}",
        "enable: 1\n",
    ]
    return "\n".join(lines).encode()
