"""Whether the container runtime would pass on the cards. Without the vendor's handler, a pod starts with none."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hami_cli.doctor.findings import Finding, Level
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.container_runtime import RuntimeConfig

_PLUGINS_CDI_SPEC = "run/cdi/k8s.device-plugin.nvidia.com-gpu.json"
_HANDLERS = {  # the vendors that need one: the beginnings of their words, and how to get it
    "nvidia": (("NVIDIA", "Volcano"), "run `nvidia-ctk runtime configure --set-as-default` for it, and restart it"),
    "ascend": (("Ascend",), "install Ascend Docker Runtime, and restart the container runtime"),
}


def examine(root: Path, words: Sequence[str], *, is_open: bool) -> Iterator[Finding]:
    needed = [name for name, (starts, _) in _HANDLERS.items() if any(word.startswith(starts) for word in words)]
    if not needed:
        if words:
            yield Finding("runtime", Level.OK, "these cards need nothing of the container runtime")
        return
    try:
        config = RuntimeConfig(root)
    except HamiError as error:
        yield Finding("runtime", Level.WARN, str(error), "repair it, or run this as root")
        return
    if not config.files:
        fix = "in a pod, mount the node's / and give it as --root; on the node, configure the vendor's runtime"
        yield Finding("runtime", Level.WARN, "there is no configuration of containerd, CRI-O or Docker here", fix)
        return
    for vendor in needed:
        if vendor == "nvidia" and is_open and (root / _PLUGINS_CDI_SPEC).exists():
            yield Finding("runtime", Level.OK, "the plugin hands out its cards as CDI devices, which need no handler")
        else:
            yield _judge_handlers(root, vendor, config)


def _judge_handlers(root: Path, vendor: str, config: RuntimeConfig) -> Finding:
    handlers, default = config.handlers(vendor), config.default_handler
    if default in handlers:
        return Finding("runtime", Level.OK, f"the default handler, {default}, is {vendor}'s")
    if handlers:
        fix = f"make it the default, or have a RuntimeClass for {handlers[0]} as runtimeClassName in the device config"
        return Finding("runtime", Level.WARN, f"the handler {handlers[0]} is there, but the default is {default}", fix)
    if any(any(root.glob(f"{folder}/cdi/*{vendor}*")) for folder in ("etc", "run")):
        fix = "give the plugin a CDI --device-list-strategy, unless it has one"
        return Finding("runtime", Level.WARN, f"there is no {vendor} handler, but there are CDI specs", fix)
    message = f"the container runtime has no {vendor} handler, so pods would start without their cards"
    return Finding("runtime", Level.FAIL, message, _HANDLERS[vendor][1])
