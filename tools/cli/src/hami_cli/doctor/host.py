"""What the node itself shows, with or without our plugins: the kubelet's sockets, and the PCI bus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hami_cli.config import load_vendors
from hami_cli.doctor.findings import Finding, Level
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.checkpoint import read_checkpoint
from hami_sdk.plugin.endpoint import is_listening
from hami_sdk.plugin.kfd import read_attribute

_DISPLAY, _COPROCESSOR, _ACCELERATOR = "0x03", "0x0b40", "0x12"
_VENDORS = {  # by PCI id: its name, and the classes of its cards, since most also make bridges or BMCs
    "0x10de": ("NVIDIA", (_DISPLAY,)),
    "0x1002": ("AMD", (_DISPLAY, _ACCELERATOR)),
    "0x19e5": ("Ascend", (_ACCELERATOR,)),
    "0x1d94": ("Hygon", (_DISPLAY, _COPROCESSOR, _ACCELERATOR)),
}
_WRONG_DRIVERS = {
    "": "install the vendor's driver, or see the kernel's log for why it did not load",
    "nouveau": "blacklist nouveau, install NVIDIA's driver and reboot",
    "vfio-pci": "they are set aside for virtual machines: bind them to the vendor's driver if pods should have them",
}


class PciCard(NamedTuple):
    """An accelerator on the node's PCI bus."""

    vendor: str
    driver: str  # empty if none is bound


def kubelet_findings(folder: Path) -> Iterator[Finding]:
    sockets = (folder / name / "kubelet.sock" for name in ("device-plugins", "pod-resources"))
    if silent := [str(path) for path in sockets if not is_listening(path)]:
        fix = "run this as root, and start the kubelet; if its folder is elsewhere, set --kubelet-root"
        yield Finding("kubelet", Level.FAIL, f"nothing answers on {' or '.join(silent)}", fix)
        return
    try:
        read_checkpoint(folder / "device-plugins")
    except HamiError as error:
        yield Finding("kubelet", Level.FAIL, str(error), "drain the node, remove that file and restart the kubelet")
    else:
        yield Finding("kubelet", Level.OK, "its device-plugin and pod-resources sockets answer")


def strangers(folder: Path) -> Iterator[Finding]:
    """For a node where no plugin of ours offers cards, so that a card's resource can only be another's."""
    try:
        checkpoint = read_checkpoint(folder)
    except HamiError:
        return
    held = [vendor.count.name for vendor in load_vendors("") if checkpoint.healthy_ids(vendor.count.name)]
    sockets = sorted(path.name for path in folder.glob("*") if path.name != "kubelet.sock" and is_listening(path))
    if held and sockets:
        message = f"the kubelet has devices of {', '.join(held)}, and plugins listen on {', '.join(sockets)}"
        yield Finding("rival", Level.WARN, message, "if ours is to serve that resource, keep the other off this node")


def pci_cards(root: Path) -> list[PciCard]:
    cards = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor, classes = _VENDORS.get(read_attribute(device / "vendor"), ("", ()))
        if read_attribute(device / "class").startswith(classes):
            link = device / "driver"
            cards.append(PciCard(vendor, link.readlink().name if link.is_symlink() else ""))
    return cards


def driver_findings(cards: Sequence[PciCard], *, in_use: bool) -> Iterator[Finding]:
    """On a node that takes pods, a card without its driver may be meant so."""
    for (vendor, driver), count in Counter(cards).items():
        message = f"{count} x {vendor} on the PCI bus, bound to {driver or 'no driver'}"
        level = Level.OK if driver not in _WRONG_DRIVERS else Level.WARN if in_use else Level.FAIL
        yield Finding("driver", level, message, _WRONG_DRIVERS.get(driver, ""))
