"""Stand-ins for hardware, under a folder that plays a node's /: libraries compiled here, and sysfs trees."""

import shutil
import subprocess
from pathlib import Path

import pytest

LIMITER = "\x7fELF, and nothing more"
AMD_SERIAL = 0x8E1BB56457ADDD1B


def put(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f".{name}").write_text(str(content))
        (folder / f".{name}").replace(folder / name)  # a plugin may be reading
    return folder


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def _compile(source, library, state, *flags):
    if not shutil.which("cc"):
        pytest.skip("the stand-in for the vendor's library needs a C compiler (cc)")
    put(library.parent)
    source = Path(__file__).with_name(source)
    subprocess.run(["cc", "-shared", "-fPIC", f'-DSTATE="{state}"', *flags, "-o", library, source], check=True)


def add_pci_device(root, address, vendor, kind="0x030200", driver="", **files):
    device = put(root / "sys/bus/pci/devices" / address, vendor=f"{vendor:#x}\n", **{"class": kind}, **files)
    if driver:
        _link(device / "driver", f"../../drivers/{driver}")
    return device


def _add_drm(root, device, card):
    put(device / f"drm/card{card}")
    put(device / f"drm/renderD{128 + card}")
    _link(root / f"sys/class/drm/renderD{128 + card}/device", device)


def _add_kfd_node(root, number, **properties):
    lines = "".join(f"{name} {value}\n" for name, value in properties.items())
    return put(root / f"sys/class/kfd/kfd/topology/nodes/{number}", properties=lines)


class Ascend:
    def __init__(self, root):
        self.root, self.state, self.driver = root, root / "npus", root / "driver"
        self.flags = [
            f"--driver-root={self.driver}",
            f"--lib-path={root}/vnpu-core",
            f"--shared-region={root}/region",
            f"--enpu-root={root}/enpu",
            f"--limiter-source={put(root / 'assets', **{'libvnpu.so': LIMITER})}",
        ]

    def install(self, *flags):
        _compile("dcmi.c", self.driver / "lib64/driver/libdcmi.so", self.state, *flags)
        asks_first = f'read answer; [ "$answer$1$3$9" = Ysetdevice-share1 ] && echo 1 > {self.state}/$5/$7/shared'
        self.set_npu_smi(asks_first)
        return self

    def install_enpu(self):
        put(self.root / "enpu/lib", **{"libvruntime.so": LIMITER})
        put(self.root / "enpu/tools", **{"enpu-monitor": LIMITER})

    def set_npu_smi(self, script):
        (put(self.driver / "tools", **{"npu-smi": f"#!/bin/sh\n{script}\n"}) / "npu-smi").chmod(0o755)

    def add(self, name, card, chip=0, physical=None, **files):
        physical = card if physical is None else physical
        self.set(card, chip, **{"name": name, "physical": physical, "health": 0, "shared": 0, **files})
        return f"E0766E64-00C0E5F1-00000001-{card:08X}-{chip:08X}"

    def set(self, card, chip=0, **files):
        return put(self.state / f"{card}/{chip}", **files)


class Amd:
    def __init__(self, root):
        self.root = root
        names = put(root / "share", ids="# Syntax: a, b, c\n\n1.0.0\n74B5,\t00,\tAMD Instinct MI300X VF\n") / "ids"
        self.flags = [
            f"--sysfs-root={root}/sys",
            f"--hook-path={root}",
            f"--limiter-source={put(root / 'hami', **{'libamvgpu.so': LIMITER})}",
            f"--model-names={names}",
        ]

    def add(self, number, *, units=304, memory=196608, partitions=1, gfx=90402, kind=0x74B5, serial=None, **files):
        """Card `number` is on bus 0x80 + number, and KFD node 2 + 8 * number."""
        bus, serial = 0x80 + number, AMD_SERIAL + number if serial is None else serial
        files = {
            "numa_node": "1\n",
            "revision": "0x00\n",
            **({"unique_id": f"{serial:016x}\n"} if serial else {}),
            **files,
        }
        pci = add_pci_device(self.root, f"0000:{bus:02x}:00.0", 0x1002, "0x120000", "amdgpu", **files)
        _add_kfd_node(self.root, 0, cpu_cores_count=64, simd_count=0, simd_per_cu=0, drm_render_minor=0)
        for part in range(partitions):
            card = 8 * number + part
            _add_drm(self.root, self.root / f"sys/devices/platform/amdgpu_xcp_{card}" if part else pci, card)
            shape = {"simd_count": 4 * units, "simd_per_cu": 4, "gfx_target_version": gfx, "unique_id": serial}
            place = {"domain": 0, "location_id": bus << 8 | part, "drm_render_minor": 128 + card}
            node = _add_kfd_node(self.root, 2 + card, vendor_id=0x1002, device_id=kind, **shape, **place)
            put(node / "mem_banks/0", properties=f"heap_type 1\nsize_in_bytes {memory << 20}\n")

    def link(self, number, other, kind=11):
        """KFD's type 11 is XGMI, and 2 is PCIe."""
        links = self.root / f"sys/class/kfd/kfd/topology/nodes/{2 + 8 * number}/io_links"
        put(links / str(other), properties=f"type {kind}\nnode_from {2 + 8 * number}\nnode_to {2 + 8 * other}\n")

    def remove(self, number):
        shutil.rmtree(self.root / f"sys/class/kfd/kfd/topology/nodes/{2 + 8 * number}")


class Hygon:
    def __init__(self, root):
        self.root, self.state = root, root / "dcus"
        self.flags = [
            f"--sysfs-root={root}/sys",
            f"--hook-path={root}",
            f"--driver-root={root}/hyhal",
            f"--toolkit-path={root}/dtk",
            f"--vdev-folder={root}/vdev",
        ]

    def install(self):
        _compile("rsmi.c", self.root / "hyhal/lib/librocm_smi64.so", self.state)
        return self

    def add(self, number, kind=0x6210, kfd_units=0):
        """DRM numbers the cards in the opposite order to the library."""
        bus, card = 0x0A + number, 59 - number
        _add_drm(self.root, add_pci_device(self.root, f"0001:{bus:02x}:00.0", 0x1D94, "0x0b4000", "hydcu"), card)
        if kfd_units:
            _add_kfd_node(self.root, card, simd_count=4 * kfd_units, simd_per_cu=4, drm_render_minor=128 + card)
        files = {"kind": kind, "place": 1 << 32 | bus << 8, "memory": 65520 << 20, "used": 2**33, "busy": 35}
        put(self.state / str(number), serial=f"TS5V04{number}", **files)
        return f"DCU-TS5V04{number}"
