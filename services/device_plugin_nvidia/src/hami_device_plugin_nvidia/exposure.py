"""Tells the container runtime which cards a container may see, by each strategy that is on."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from hami_device_plugin_nvidia.hardware import Gpu
from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.mig_devices import capability_nodes
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.plugin.driver import Reply

CDI_VENDOR = "k8s.device-plugin.nvidia.com"
_MOUNT_ROOT = "/var/run/nvidia-container-devices"
_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")


class Target(NamedTuple):
    """A card, or a MIG device on it."""

    gpu: Gpu
    mig_uuid: str | None = None
    gpu_instance: int = 0
    compute_instance: int = 0


def channel_node(channel: int) -> str:
    return f"/dev/nvidia-caps-imex-channels/channel{channel}"


def imex_channels(settings: NvidiaSettings, host: NvidiaHost) -> list[int]:
    return [channel for channel in settings.imex_channel_ids if host.has_device(channel_node(channel))]


def device_ids(settings: NvidiaSettings, targets: Sequence[Target]) -> list[str]:
    by_index = settings.device_id_strategy == "index"  # MIG devices never go by index, since their indexes shift.
    return list(dict.fromkeys(t.mig_uuid or (str(t.gpu.index) if by_index else t.gpu.uuid) for t in targets))


def expose(settings: NvidiaSettings, host: NvidiaHost, targets: Sequence[Target]) -> Reply:
    reply, strategies = Reply(), settings.device_list_strategy
    ids, channels = device_ids(settings, targets), imex_channels(settings, host)
    if "envvar" in strategies:
        reply.envs["NVIDIA_VISIBLE_DEVICES"] = ",".join(ids)
        if channels:
            reply.envs["NVIDIA_IMEX_CHANNELS"] = ",".join(map(str, channels))
    if "volume-mounts" in strategies:
        reply.envs["NVIDIA_VISIBLE_DEVICES"] = _MOUNT_ROOT
        for name in (*ids, *(f"imex/{channel}" for channel in channels)):
            reply.mounts.add(host_path="/dev/null", container_path=f"{_MOUNT_ROOT}/{name}")
    _add_cdi(reply, settings, ids, channels)
    if {"envvar", "volume-mounts"}.isdisjoint(strategies):
        reply.envs["NVIDIA_VISIBLE_DEVICES"] = "void"  # Otherwise an image's own `all` would show it every card.
        return reply
    reply.envs.update({f"NVIDIA_{extra.upper()}": "enabled" for extra in settings.extras})
    if settings.pass_device_specs:
        nodes = [node for node in _CONTROL_NODES if host.has_device(node)]
        nodes += (*(node for target in targets for node in _nodes_of(host, target)), *map(channel_node, channels))
        for node in dict.fromkeys(nodes):
            reply.devices.add(container_path=node, host_path=host.device_path(node), permissions="rw")
    return reply


def _add_cdi(reply: Reply, settings: NvidiaSettings, ids: Sequence[str], channels: Sequence[int]) -> None:
    devices = [*(f"gpu={each}" for each in ids), *(f"imex-channel={channel}" for channel in channels)]
    names = [f"{CDI_VENDOR}/{device}" for device in (*devices, *(f"{extra}=all" for extra in settings.extras))]
    if "cdi-annotations" in settings.device_list_strategy:
        reply.annotations[f"{settings.cdi_annotation_prefix}nvidia-device-plugin_{uuid.uuid4()}"] = ",".join(names)
    if "cdi-cri" in settings.device_list_strategy:
        for name in names:
            reply.cdi_devices.add(name=name)


def _nodes_of(host: NvidiaHost, target: Target) -> list[str]:
    nodes = [f"/dev/nvidia{target.gpu.minor}"]
    if target.mig_uuid:
        nodes += capability_nodes(host, target.gpu.minor, target.gpu_instance, target.compute_instance)
    return nodes
