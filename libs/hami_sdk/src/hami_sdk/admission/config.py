"""The operator's say in which pods are ours, and in what they may do."""

from collections.abc import Collection
from typing import NamedTuple

from hami_sdk.model.objects import Pod


class AdmissionConfig(NamedTuple):
    scheduler_name: str = "hami-scheduler"
    take_over_default_scheduler: bool = True
    trusted_namespaces: Collection[str] = ()  # whose pods may set any variable, and see cards they did not ask for
    take_over_schedulers: Collection[str] = ()  # whose device pods become ours
    privileged_helper_namespaces: Collection[str] = ()  # where a container that asks for no device may be privileged
    other_plugin_resources: Collection[str] = ()  # Other device plugins serve these, so they hide no card.
    limiter_folder: str = "/usr/local/vgpu"  # The device plugin mounts each container's own folder here.

    def is_ours(self, pod: Pod) -> bool:
        name = pod.spec.scheduler_name
        default = name == "default-scheduler" and (self.take_over_default_scheduler or not self.scheduler_name)
        return default or name in ("", self.scheduler_name) or name in self.take_over_schedulers
