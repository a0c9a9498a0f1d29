"""A vendor's first job: reading what a container requests, and changing the pod when it is created."""

from collections.abc import Mapping

from hami_sdk.model.objects import Container, EnvVar
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities
from hami_sdk.vendors.base import VendorResources


class VendorAdmission(VendorResources):
    """The defaults read a count, an amount of memory and a percentage of cores, and change nothing."""

    # These are pod annotations that affect the fit. Each pair has a list that allows cards and one that denies them.
    id_selectors: tuple[tuple[str, str], ...] = ()
    model_selectors: tuple[tuple[str, str], ...] = ()
    more_options: tuple[str, ...] = ()

    visibility_variable = ""  # This variable tells the container runtime which cards to expose.
    hide_with: str | None = None  # A container that asks for no card gets this value of `visibility_variable`.
    limit_variables: tuple[str, ...] = ()  # Variables with these prefixes tell the limiter what a share may use.
    resource_keywords: tuple[str, ...] = ()  # Another plugin's resource with one of these in its name is its card too.

    def read_request(self, container: Container, annotations: Mapping[str, str]) -> DeviceQuantities | None:
        """None if the container wants no device. Raises ErrInvalidDeviceRequest."""
        count = self.count.read(container)
        if count is None:
            for resource in self.resources:
                # Without a count the kubelet calls no plugin, so the container would start with no device.
                if resource.sizes_share and resource.value(container):
                    raise resource.invalid(container, f"needs {self.count.name} beside it")
        return self.read_quantities(container, count, annotations) if count else None

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        memory, cores = self.memory.read(container) or 0, self.cores.read(container)
        return DeviceQuantities(count, memory * self.memory.unit, cores=self.default_cores if cores is None else cores)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        """Changes a container that names one of the vendor's resources, unless its count is 0."""

    def mutate_for_claim(self, edit: PodEdit) -> None:
        """Changes a pod that has a claim for the vendor's cards."""

    def lifts_limits(self, variable: EnvVar) -> bool:
        """True if a container with a slice would escape its limits by setting that variable."""
        return variable.name.startswith(self.limit_variables)

    def pinned_variables(self, limiter_folder: str) -> Mapping[str, str]:
        """The variables that admission sets in a slice's `env`, because `envFrom` outranks the device plugin's."""
        return {}

    def may_be_its_card(self, resource: str) -> bool:
        """True if a resource that we do not manage looks like one of this vendor's cards, such as a MIG instance."""
        domain, is_extended, _ = resource.partition("/")
        if not is_extended:
            return False
        return domain == self.count.name.partition("/")[0] or any(w in resource.lower() for w in self.resource_keywords)


def uuid_keys(domain: str) -> tuple[tuple[str, str]]:
    return ((f"{domain}/use-gpuuuid", f"{domain}/nouse-gpuuuid"),)
