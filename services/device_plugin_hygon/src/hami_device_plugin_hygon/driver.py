"""What the node's DCUs offer, and what a container is given."""

from hami_device_plugin_hygon.settings import HygonSettings
from hami_device_plugin_hygon.smi import Dcu, Smi
from hami_device_plugin_hygon.vdevs import MAX_UNITS, Vdevs
from hami_sdk.config.sections import HygonSection
from hami_sdk.plugin import kfd
from hami_sdk.plugin.device_cache import DeviceCache
from hami_sdk.plugin.driver import Allocation, Driver, NodeView, Notice, Offer, Reply, Scan, Tenant, Units
from hami_sdk.vendors.hygon import Hygon, HygonHcu
from hami_sdk.wire.inventory import CardRecord


class HygonDriver(Driver):
    """Offers the DCUs, and gives a container virtual devices unless it was granted whole cards."""

    def __init__(self, settings: HygonSettings, config: HygonSection) -> None:
        self._settings = settings
        self._vendor = HygonHcu(config) if config.prefix == "hcu" else Hygon(config)
        self._smi, self._vdevs = Smi(settings), Vdevs(settings.limiter_folder / "dcu", settings.vdev_folder)
        self._dcus = DeviceCache[Dcu]()

    def close(self) -> None:
        self._smi.close()

    def scan(self, node: NodeView) -> Scan:
        present, problems = self._smi.discover()
        self._dcus.update(present)
        faults = {dcu.id: fault for dcu in present if (fault := _fault(dcu))}
        faults |= self._dcus.faults
        cards = [self._card(dcu, healthy=dcu.id not in faults) for dcu in self._dcus.cards.values()]
        notices, withheld = [Notice("CardWithheld", problem) for problem in problems], False
        try:
            self._vdevs.prepare_folders()
        except OSError as error:
            fix = "--lib-path and --vdev-folder must be writable host folders"
            notices.append(Notice("CardsWithheld", f"no cards are offered: {error}; {fix}"))
            withheld = True
        units = [Units.of(card, f"{card.id}-fake-") for card in cards]
        resource, word = self._vendor.count.name, self._vendor.word
        offer = Offer(resource, f"hygon.com_{word.lower()}num", units, word, cards, faults=faults, withheld=withheld)
        processes = kfd.processes_by_render_minor(self._settings.sysfs_root, node.live)
        return Scan([offer], notices, [self._smi.usage(dcu, processes.get(dcu.minors[1])) for dcu in present])

    def _card(self, dcu: Dcu, *, healthy: bool) -> CardRecord:
        return CardRecord(
            id=dcu.id,  # It is the same under both names, so that running pods' virtual devices still count.
            index=dcu.number,
            slots=self._settings.device_split_count,
            memory=dcu.memory,
            cores=100,
            model=dcu.model.replace("DCU", self._vendor.word, 1),
            mode="hami",
            healthy=healthy,
        )

    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        reply, settings = Reply(), self._settings
        shares = sorted(tenant.shares, key=lambda share: self._dcus[share.card].number)
        granted = [(share, self._dcus[share.card]) for share in shares]
        mounts = {"/opt/hyhal": settings.driver_root}
        kfd.pass_devices(reply, "/dev/kfd", "/dev/mkfd", permissions="rwm")
        for _, dcu in granted:
            kfd.pass_drm_nodes(reply, dcu.minors)
        has_partial_card = any(share.memory < dcu.memory or 0 < share.cores < 100 for share, dcu in granted)
        if has_partial_card:
            mounts["/opt/hygondriver"] = settings.toolkit_path
            for number, (share, dcu) in enumerate(granted):
                mounts[f"/etc/vdev/docker/vdev{number}.conf"] = self._vdevs.provide(tenant, share, dcu, number, node)
        # All are read-only. Otherwise a container could lift its own limits, or change the toolkit under the others.
        for inside, host in mounts.items():
            reply.mounts.add(host_path=str(host), container_path=inside, read_only=True)
        return Allocation(reply)

    def tidy(self, node: NodeView) -> None:
        self._vdevs.garbage_collect(node.live)


def _fault(dcu: Dcu) -> str:
    if not 0 < dcu.units <= MAX_UNITS:
        return f"it shows {dcu.units} compute units, and only 1 to {MAX_UNITS} can be divided"
    return "" if dcu.memory else "it reports no memory"
