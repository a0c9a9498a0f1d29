"""The vendors that the agent serves, and the annotation scheme of each."""

from msgspec.structs import replace

from hami_node_agent.annotation_scheme import HAMI, AnnotationScheme
from hami_node_agent.compat.volcano import VOLCANO
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.vendors.ascend import Ascend
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors

# The vendors that only another scheduler places, each with that scheduler's scheme. All others use HAMi's.
_OTHER_SCHEDULERS: dict[Vendor, AnnotationScheme] = {VolcanoGpu(): VOLCANO}


def known_vendors(config: DeviceConfig) -> Vendors:
    """Returns every vendor that a plugin could report, including those that our scheduler has turned off."""
    return Vendors(_with_ascend_core_names(config), ascend=True, iluvatar=True, extra=list(_OTHER_SCHEDULERS))


def scheme_of(vendor: Vendor) -> AnnotationScheme:
    return _OTHER_SCHEDULERS.get(vendor, HAMI)


def repeats_handshake(vendor: Vendor) -> bool:
    """True if Volcano may place its pods. Once started, Volcano sees a node's cards only after the node next changes.

    Until then it binds pods there without a grant, and they fail.
    """
    return scheme_of(vendor) is VOLCANO or isinstance(vendor, Ascend)


def _with_ascend_core_names(config: DeviceConfig) -> DeviceConfig:
    """Volcano's config has no key for the resource of an Ascend chip's cores. It always adds `-core` to the name."""
    if not config.vnpus:
        return config
    chips = tuple(
        replace(chip, resource_core_name=chip.resource_core_name or f"{chip.resource_name}-core")
        for chip in config.vnpus.configs
    )
    return replace(config, vnpus=replace(config.vnpus, configs=chips))
