"""The operator's values: as Helm merges them, from inside a parent chart's, and under the names of earlier releases."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from hami_cli.manifests.files import Json, LenientLoader
from hami_cli.manifests.templates import section
from hami_cli.preflight.findings import Effect, Finding
from hami_sdk.config.reader import load_document
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import read_config_file

_RENAMED = {
    "version": "global.imageTag",
    "imagePullSecrets": "global.imagePullSecrets",
    "scheduler.defaultMem": "devices.nvidia.defaultMemory",
    "scheduler.defaultCores": "devices.nvidia.defaultCores",
    "scheduler.defaultGPUNum": "devices.nvidia.defaultGPUNum",
    "scheduler.kubeScheduler.imageTag": "scheduler.kubeScheduler.image.tag",
    "scheduler.kubeScheduler.imagePullPolicy": "scheduler.kubeScheduler.image.pullPolicy",
    "scheduler.extender.imagePullPolicy": "images.pullPolicy",
    "scheduler.patch.imagePullPolicy": "images.pullPolicy",
    "scheduler.customWebhook.whitelistNamespaces": "scheduler.admissionWebhook.whitelistNamespaces",
    "scheduler.customWebhook": "scheduler.admissionWebhook.customURL",
    "scheduler.mutatingWebhookConfiguration.failurePolicy": "scheduler.admissionWebhook.failurePolicy",
    "devicePlugin.nvidianodeSelector": "devicePlugin.nvidiaNodeSelector",
    "devicePlugin.imagePullPolicy": "devicePlugin.image.pullPolicy",
    "devicePlugin.monitorctrPath": "devicePlugin.monitor.ctrPath",
    "devicePlugin.vgpuMonitor": "devicePlugin.monitor",
    "devicePlugin.hygonnodeSelector": "devices.hygon.nodeSelector",
    "devicePlugin.hygondriver": "devices.hygon.toolkitPath",
    "devices.ascend.resources": "devices.ascend.customresources",
    "devices.mthreads.resources": "devices.mthreads.customresources",
}
_IMAGES_AS_TEXT = ("scheduler.kubeScheduler.image", "devicePlugin.image")  # Each is a mapping since v2.7.
_IN_DEVICE_CONFIG = "Set {} instead, if you need it; `hami config defaults` prints a start."
_OWN_IMAGES = "Remove it: each service has an image of its own, which `images` names."
_RETIRED = {
    **{
        f"iluvatarResource{part}": _IN_DEVICE_CONFIG.format("devices.iluvatar.configs")
        for part in ("Name", "Mem", "Core")
    },
    **{
        f"{chip}Resource{part}": _IN_DEVICE_CONFIG.format("devices.ascend.configs")
        for chip in ("ascend", "ascend310P")
        for part in ("Name", "Mem")
    },
    "enflameResourceNameVGCU": "Remove it: slices are now devices.enflame.resourceNameDRSGCU.",
    "enflameResourceNameVGCUPercentage": "Remove it: a slice's size is now devices.enflame.resourceNameGCUMemory.",
    "devicePlugin.monitorimage": _OWN_IMAGES,
    "devicePlugin.hygonimage": _OWN_IMAGES,
    "devicePlugin.mlunodeSelector": "Remove it: Cambricon's own device plugin serves those nodes.",
    "dra": "Remove it: HAMi's DRA driver now has a chart of its own.",
    "hami-dra": "Remove it: HAMi's DRA driver now has a chart of its own.",
}
_TELLING_KEYS = {"scheduler", "devicePlugin", "devices", "device-config", "resourceName", "schedulerName"}


def read_values(files: Sequence[str]) -> Json:
    return reduce(merge, map(_read_file, files), Json())


def _read_file(file: str) -> Json:
    if not (content := read_config_file(file)):  # For a release with no values, Helm prints `null`.
        raise ConfigError(f"{file}: it is empty, as a failed `helm get values` leaves it; for no values, omit --values")
    values = load_document(content, file, LenientLoader) or {}
    if not isinstance(values, dict) or "kind" in values:
        raise ConfigError(f"{file}: it is not a values file; give a dump with --filename")
    return values


def merge(base: Json, over: Json) -> Json:
    both = (key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict))
    return base | over | {key: merge(base[key], over[key]) for key in both}


def find_subchart(values: Json, own_keys: Iterable[str]) -> str:
    """Returns the path under which a parent chart's values hold ours, or "" if they are not a parent's."""
    known = {*own_keys, *_RENAMED, *_RETIRED}

    def candidates(holder: Json, prefix: str, depth: int) -> Iterator[str]:
        for key, inner in holder.items():
            if isinstance(inner, dict) and key not in known:
                is_named_like_ours = "hami" in str(key).lower() and known.intersection(inner)
                if is_named_like_ours or (_TELLING_KEYS.intersection(inner) and known.issuperset(inner)):
                    yield f"{prefix}{key}"
                elif depth:
                    yield from candidates(inner, f"{prefix}{key}.", depth - 1)

    if _TELLING_KEYS.intersection(values) and "hami" not in values:
        return ""
    found = list(candidates(values, "", depth=1))
    found = [path for path in found if path.rpartition(".")[2] == "hami"] or found
    if len(found) > 1:
        raise ConfigError(f"HAMi's values may be under {' or '.join(found)}: say which with --subchart")
    return next(iter(found), "")


def values_of_subchart(values: Json, path: str) -> Json:
    """Helm hands a dependency its own section and the parent's `global`, and names its objects after its alias."""
    if not isinstance(own := get(values, path), dict):
        raise ConfigError(f"--subchart {path}: the values have no such section")
    return merge({"nameOverride": path.rpartition(".")[2]} | own, {"global": section(values, "global")})


def bring_up_to_date(values: Json) -> Iterator[Finding]:
    """Moves each value to its present name, so that it still counts in what follows."""

    def finding(path: str, problem: str, remedy: str) -> Finding:
        return Finding(Effect.REFUSED, f"value {path}", f"It is from an earlier release of HAMi: {problem}.", remedy)

    for path in _IMAGES_AS_TEXT:
        if isinstance(get(values, path), str):
            take(values, path)
            yield finding(path, "it is no longer text", f"Split it into {path}.registry, .repository and .tag.")
    for path, new_path in _RENAMED.items():
        if (given := take(values, path)) not in (None, {}):
            nested = reduce(lambda inner, key: {key: inner}, reversed(new_path.split(".")), given)
            values.update(merge(nested, values))
            yield finding(path, f"its name is now {new_path}", "Rename it.")
    for path, remedy in _RETIRED.items():
        if take(values, path) is not None:
            yield finding(path, "the chart no longer has it", remedy)
    if get(values, "scheduler.mutatingWebhookConfiguration") == {}:
        take(values, "scheduler.mutatingWebhookConfiguration")


def get(values: Json, path: str) -> Any:
    *parents, key = path.split(".")
    return section(values, *parents).get(key)


def take(values: Json, path: str) -> Any:
    *parents, key = path.split(".")
    return section(values, *parents).pop(key, None)
