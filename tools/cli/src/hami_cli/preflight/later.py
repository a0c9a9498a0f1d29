"""What HAMi v2.11 does that we do differently, where the cluster or the values use it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hami_cli.manifests.files import Json, Manifest
from hami_cli.manifests.templates import section
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.release import Release
from hami_cli.preflight.running import node_entries
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.errors import ConfigError
from hami_sdk.vendors.hygon import HygonHcu
from hami_sdk.wire.ascend import TEMPLATE

_NEW_DEFAULTS = {  # What happens here without the value, and the remedy
    "global.imageTag": (
        "the limiter is taken from HAMi v2.10's image",
        "Set it to keep yours; see docs/node.md for a limiter that we do not know.",
    ),
    "devicePlugin.passDeviceSpecsEnabled": (
        "the kubelet is not told the cards' device nodes",
        "Set it to true to keep HAMi's, as you should under the static CPU policy.",
    ),
}


def check_later_features(objects: Sequence[Manifest], ledger: Ledger, release: Release) -> Iterator[Finding]:
    def changed(path: str, problem: str, remedy: str) -> Finding:
        return Finding(Effect.CHANGED, release.subject(path), problem, remedy)

    entries, node_config = _node_entries(objects, release), "devicePlugin.nodeConfiguration"
    modes = {entry.get("operatingmode") for entry in entries if isinstance(entry.get("operatingmode"), str)}
    nvidia, hygon = release.config.nvidia, release.config.hygon
    if any(_chart_of(each).startswith("hami-2.11.") for each in objects):
        for path, (now, remedy) in _NEW_DEFAULTS.items():
            if release.value(path) is None:
                yield changed(path, f"Its default differs from HAMi v2.11's: {now}.", remedy)
        if "mig" in modes and nvidia and not nvidia.adopt_existing_mig_instances:
            problem = "In operatingmode mig, we destroy idle MIG instances that no pod holds, whoever made them."
            yield changed("devices.nvidia.adoptExistingMIGInstances", problem, "Use migStrategy for those to keep.")
        if _has_fewer_npu_slots(release):
            problem = "An NPU takes as many soft or ENPU slices as its smallest template would allow, not 10."
            yield changed("devices.ascend.deviceSplitCount", problem, "Set it to 10 to keep HAMi's.")
    if any(entry.get("reportnodecapacity") is not None for entry in entries):
        remedy = "Set devicePlugin.reportNodeCapacity, which is for every node."
        yield changed(node_config, "Its reportnodecapacity has no effect.", remedy)
    if "remote" in modes:
        problem = "A node in operatingmode remote gets no Lupine server, and no label."
        yield changed(node_config, problem, "Run the server yourself, and label the node hami.io/lupine-server.")
    if nvidia and "env" in (nvidia.limit_delivery, *(entry.get("limitdelivery") for entry in entries)):
        problem = "Limits are always mounted at /overrideEnv too."
        yield changed("devices.nvidia.limitDelivery", problem, "Check that no image needs that path.")
    if release.config.remotegpu:
        problem = "Lupine's client is not added to pods."
        yield changed("devices.remotegpu.enabled", problem, "Put it in the images of pods that use remote GPUs.")
    if (
        HygonHcu.word in ledger.tables
        and release.value("devices.hygon.devicePlugin")
        and hygon
        and hygon.prefix != "hcu"
    ):
        problem = "Your nodes offer HCUs, and our plugin would offer their cards as DCUs."
        yield Finding(Effect.REFUSED, release.subject("devices.hygon.resourcePrefix"), problem, "Set it to hcu.")


def _has_fewer_npu_slots(release: Release) -> bool:
    vnpus = release.config.vnpus
    if not (vnpus and release.value("devices.ascend.devicePlugin")):
        return False
    return vnpus.mode != TEMPLATE and not vnpus.device_split_count


def _chart_of(manifest: Manifest) -> str:
    return str(section(manifest.metadata, "labels").get("helm.sh/chart"))


def _node_entries(objects: Sequence[Manifest], release: Release) -> list[Json]:
    """Returns the entries that the NVIDIA plugin would read, with their keys in lower case."""
    external = [
        each.content for each in objects if (each.kind, each.name) == ("ConfigMap", release.external_node_config)
    ]
    entries: list[Json] = []
    for config_map in (*external, *release.of_kind("ConfigMap")):
        with suppress(ConfigError):  # The check of each service's start reports it.
            entries += node_entries({"config.json": str(section(config_map, "data").get("config.json", ""))})
    return [{key.lower(): value for key, value in entry.items()} for entry in entries]
