"""The life of dynamic MIG instances. The pods' annotations are the only record, so a restart has nothing to adopt."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from msgspec.structs import replace

from hami_device_plugin_nvidia.hardware import Gpu
from hami_device_plugin_nvidia.nvml.calls import Handle
from hami_device_plugin_nvidia.nvml.mig import Instance, MigCard, Profile
from hami_sdk.config.sections import MigAllowance
from hami_sdk.model.errors import HamiError, WireError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.wire.inventory import MigPlacement, MigProfile
from hami_sdk.wire.mig import MIG_ALLOCATIONS, MigAllocation, decode_mig_allocations


class _Card(NamedTuple):
    mig: MigCard
    allowed: dict[str, Profile]  # by the allowlist's names


def allowed_names(allowlist: Sequence[MigAllowance], model: str) -> tuple[str, ...]:
    """The profiles of the longest name that the model has as whole words. So a GH200 is no H200, nor an H200 an H20."""
    matches = [
        (len(name), entry.profiles)
        for entry in allowlist
        for name in entry.models
        if re.search(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", model)
    ]
    return max(matches, key=lambda match: match[0])[1] if matches else ()


def find_profile(name: str, profiles: dict[str, Profile]) -> Profile | None:
    """By its full name. Drivers round some sizes otherwise than the chart does, as 7g.80gb for 7g.79gb."""
    if name in profiles or not (size := re.fullmatch(r"(\d+g)\.(\d+)gb", name)):
        return profiles.get(name)
    return next(filter(None, (profiles.get(f"{size[1]}.{int(size[2]) + step}gb") for step in (1, -1))), None)


class DynamicMig:
    """Creates MIG instances for grants, and destroys those that no pod holds."""

    def __init__(self, handle: Callable[[str], Handle]) -> None:
        self._handle = handle
        self._cards: dict[str, _Card] = {}
        self._stuck: dict[str, str] = {}  # For each card, this says why an orphaned instance is still there.

    def forget(self) -> None:
        self._cards, self._stuck = {}, {}

    def prepare(
        self, gpu: Gpu, allowlist: Sequence[MigAllowance], node: NodeView
    ) -> tuple[int, tuple[MigProfile, ...]]:
        """Turns MIG on if the card is idle. Returns its slots and profiles; a HamiError says why it has none."""
        if not gpu.mig:
            self._cards.pop(gpu.uuid, None)
        if gpu.uuid not in self._cards:
            self._cards[gpu.uuid] = self._open(gpu, allowlist, node)
        allowed = self._cards[gpu.uuid].allowed
        return max(p.most for p in allowed.values()), tuple(replace(p.offered, name=n) for n, p in allowed.items())

    def fault(self, card: str) -> str:
        return self._stuck.get(card, "")

    def _open(self, gpu: Gpu, allowlist: Sequence[MigAllowance], node: NodeView) -> _Card:
        if not (names := allowed_names(allowlist, gpu.model)):
            raise HamiError(f"migProfileAllowlist has no entry for {gpu.model}")
        mig = MigCard(gpu.uuid, self._handle(gpu.uuid))
        if not gpu.mig:
            if mig.is_busy() or any(
                MIG_ALLOCATIONS not in t.pod.metadata.annotations for t in node.tenants_on(gpu.uuid)
            ):
                raise HamiError("MIG is off, and is turned on only once the card is idle")
            if not mig.enable():
                raise HamiError("MIG comes on after a reset of the card: run `nvidia-smi --gpu-reset`, or reboot")
        if not (allowed := {name: profile for name in names if (profile := find_profile(name, mig.profiles))}):
            raise HamiError(f"it has none of the allowed MIG profiles; it has {', '.join(mig.profiles)}")
        return _Card(mig, allowed)

    def reclaim(self, node: NodeView) -> None:
        """Destroys the instances that no unfinished pod holds. A terminating pod still holds its own."""
        for uuid in self._cards:
            self._reclaim(uuid, node)

    def _reclaim(self, uuid: str, node: NodeView) -> None:
        card = self._cards[uuid]
        self._stuck.pop(uuid, None)
        try:
            held = {key for pod in node.pods for key in _held(pod, uuid, card)}
            orphans = [each for each in card.mig.instances() if (each.profile, each.placement) not in held]
        except HamiError:  # An annotation that cannot be read may name any of them, so none is destroyed.
            return
        for instance in orphans:
            try:
                card.mig.destroy(instance)
            except HamiError as error:
                self._stuck[uuid] = f"an instance that no pod holds is in the way: {error}"

    def realise(self, tenant: Tenant) -> tuple[list[MigAllocation], list[MigAllocation]]:
        """Makes the container's instances, or finds them made. Returns its entries, and all of its pod's."""
        entries = decode_mig_allocations(tenant.pod.metadata.annotations.get(MIG_ALLOCATIONS, "[]"))
        own = sorted((entry for entry in entries if entry.position == tenant.position), key=lambda entry: entry.index)
        with ExitStack() as undo:
            made = [self._realise(entry, undo) for entry in own]
            undo.pop_all()
        everything = [*made, *(entry for entry in entries if entry not in own)]
        return made, sorted(everything, key=lambda entry: (entry.position, entry.index))

    def _realise(self, entry: MigAllocation, undo: ExitStack) -> MigAllocation:
        card = self._cards.get(entry.card)
        if card is None or entry.profile not in card.allowed:
            raise HamiError(f"{entry.card} offers no MIG profile {entry.profile}")
        profile = card.allowed[entry.profile]
        same = (i for i in card.mig.instances() if (i.profile, i.placement) == (profile.offered.name, entry.placement))
        if (instance := next(same, None)) is None:
            instance = card.mig.create(profile, entry.placement)
            undo.callback(_try_destroying, card.mig, instance)
        device = card.mig.device_in(instance)
        return replace(entry, mig_uuid=device.uuid, gpu_instance=instance.id, compute_instance=device.compute_instance)


def _held(pod: Pod, uuid: str, card: _Card) -> Iterator[tuple[str, MigPlacement]]:
    """Raises WireError only for a pod that has to do with this card."""
    annotations = pod.metadata.annotations
    try:
        entries = decode_mig_allocations(annotations.get(MIG_ALLOCATIONS, "[]"))
    except WireError:
        if any(uuid in text for text in annotations.values()):
            raise
        return
    for entry in entries:
        if entry.card == uuid and (profile := find_profile(entry.profile, card.mig.profiles)):
            yield profile.offered.name, entry.placement


def _try_destroying(mig: MigCard, instance: Instance) -> None:
    with suppress(HamiError):  # If this fails, `reclaim` tries again once the pod has failed.
        mig.destroy(instance)
