"""The operator's say in which pods are ours, and in what they may do."""

from collections.abc import Collection
from typing import NamedTuple

from hami_sdk.model.objects import Pod

CLAIMS_PROFILE_SUFFIX = "-claims"


def scheduler_of(pod: Pod) -> str:
    """Returns the name of the pod's scheduler, whichever of its two profiles the pod names."""
    name = pod.spec.scheduler_name
    return name.removesuffix(CLAIMS_PROFILE_SUFFIX) if pod.spec.resource_claims else name


class AdmissionConfig(NamedTuple):
    """The webhook's settings. The filter has them too, because it repeats some refusals."""

    scheduler_name: str = "hami-scheduler"
    take_over_default_scheduler: bool = True
    # Pods in these namespaces may set any variable, and see cards that they did not ask for.
    trusted_namespaces: Collection[str] = ()
    take_over_schedulers: Collection[str] = ()  # Device pods that name one of these schedulers become ours.
    # In these namespaces, a container that asks for no device may be privileged.
    privileged_helper_namespaces: Collection[str] = ()
    other_plugin_resources: Collection[str] = ()  # Other device plugins serve these, so they hide no card.
    limiter_folder: str = "/usr/local/vgpu"  # The device plugin mounts each container's own folder here.

    @property
    def claims_scheduler_name(self) -> str:
        """This profile of our kube-scheduler lacks the built-in allocator. It takes pods whose claims are all ours."""
        return self.scheduler_name and self.scheduler_name + CLAIMS_PROFILE_SUFFIX

    def is_ours(self, pod: Pod) -> bool:
        name = pod.spec.scheduler_name
        default = name == "default-scheduler" and (self.take_over_default_scheduler or not self.scheduler_name)
        return default or scheduler_of(pod) in ("", self.scheduler_name) or name in self.take_over_schedulers
