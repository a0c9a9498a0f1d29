"""The DRA drivers that we serve, and which DeviceClasses stand for their cards."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hami_sdk.model.claims import CelSelector, ClassSpec, DeviceClass, DeviceSelector
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.vendors.contract.vendor import Vendor

_NAMES_A_DRIVER = re.compile(r"""device\.driver\s*==\s*["']([^"']+)["']|["']([^"']+)["']\s*==\s*device\.driver""")


class ClaimNotReady(ErrInvalidDeviceRequest):
    """A claim, template or class that the pod needs does not exist yet. The pod may be valid once it does."""

    def __str__(self) -> str:
        return str(self.args[0])


class OwnClass(NamedTuple):
    """A DeviceClass whose devices are one vendor's cards."""

    vendor: Vendor
    spec: ClassSpec


def default_class(driver: str) -> ClassSpec:
    """The class that has the driver's own name, and takes any of its cards."""
    return ClassSpec((DeviceSelector(CelSelector(f'device.driver == "{driver}"')),))


def driver_of(device_class: DeviceClass) -> str:
    """Returns the name that its selectors compare `device.driver` with, or ""."""
    text = "\n".join(selector.cel.expression for selector in device_class.spec.selectors if selector.cel)
    return match[1] or match[2] if (match := _NAMES_A_DRIVER.search(text)) else ""


class DeviceClasses:
    """The cluster's classes. One is ours if a selector compares `device.driver` with a driver of ours."""

    def __init__(self, vendors: Iterable[Vendor], *, is_complete: bool = True) -> None:
        """Unless the list is complete, as it is not without a cluster, an unknown class is another driver's."""
        self.drivers = {vendor.dra_driver: vendor for vendor in vendors if vendor.dra_driver}
        self._is_complete = is_complete
        self._by_name: dict[str, OwnClass | None] = {}

    def put(self, device_class: DeviceClass) -> None:
        name = device_class.metadata.name
        vendor = self.drivers.get(driver_of(device_class) or name)
        self._by_name[name] = OwnClass(vendor, device_class.spec) if vendor else None

    def drop(self, name: str) -> None:
        self._by_name.pop(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def find(self, name: str) -> OwnClass | None:
        """Returns None for another driver's class. Raises ClaimNotReady."""
        if name in self._by_name:
            return self._by_name[name]
        if name in self.drivers:
            return OwnClass(self.drivers[name], default_class(name))
        if self._is_complete:
            raise ClaimNotReady(f"there is no DeviceClass {name[:253]}")
        return None
