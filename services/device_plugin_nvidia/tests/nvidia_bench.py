"""The driver under test, with its host in a temporary folder."""

import json
from pathlib import Path

from hami_device_plugin_nvidia.driver import NvidiaDriver
from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.model.objects import Container, Metadata, Pod, PodSpec
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.service.settings import parse_settings
from hami_sdk.wire.slots import Share

EMPTY = NodeView("n1", container_runtime="containerd://2.1.4")
HOST = NvidiaHost(NvidiaSettings())


def make_driver(folder, *flags, nvidia=DEFAULT_CONFIG.nvidia, **entry):
    """`entry` is the node's own nodeconfig."""
    (source := folder / "image").mkdir(exist_ok=True)
    (source / "libvgpu.so.v2.10.0").write_bytes(b"\x7fELF one")
    (config := folder / "config.json").write_text(json.dumps({"nodeconfig": [{"name": "n1", **entry}]}))
    paths = [f"--hook-path={folder}", f"--lock-path={folder}/lock", f"--limiter-source={source}"]
    paths.append(f"--cdi-folder={folder}/cdi")
    return NvidiaDriver(
        parse_settings(NvidiaSettings, "plugin", [*paths, f"--node-config-file={config}", *flags]), nvidia
    )


def tenant(uid, *cards, memory=1000, cores=0, annotations=None, **container):
    pod = Pod(Metadata(uid, uid=uid, annotations=annotations or {}), PodSpec((Container("main", **container),)))
    return Tenant(pod, "NVIDIA", 0, [Share(card, "NVIDIA", memory, cores) for card in cards])


def view(*tenants):
    return NodeView("n1", {}, frozenset(t.pod.metadata.uid for t in tenants), [t.pod for t in tenants], tenants)


def offer(driver, node=EMPTY):
    return driver.scan(node).offers[0]


def mounts_of(reply):
    return {mount.container_path: Path(mount.host_path) for mount in reply.mounts}


def put_files(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def health(driver, node=EMPTY):
    return [card.healthy for card in offer(driver, node).cards]
