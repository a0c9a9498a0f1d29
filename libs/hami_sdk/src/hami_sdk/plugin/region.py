"""The shared region: the file in which libvgpu.so keeps a container's limits and use.

The library takes limits from the environment only if the region does not exist yet, so the NVIDIA plugin writes it
first. The container can write anything there, and truncate it at any moment. So the node agent opens it without
following links, reads it by position and never maps it.
"""

import ctypes
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.model.errors import WireError
from hami_sdk.plugin.files import replacing

MAX_CARDS = 16  # The library keeps limits for this many.
LIMITS_FILE = "limits.json"  # It lies beside a region that the plugin wrote, and holds its `Limits`.
_MAGIC = 19920718
_MAX_PROCESSES, _UUID_BYTES, _SEMAPHORE_BYTES = 1024, 96, 32
_MAX_FOLDER_ENTRIES = 64


class Layout(NamedTuple):
    """The file's size and its offsets, in bytes. The last four are within a process's record."""

    size: int
    uuids: int
    limits: int
    records: int
    record_size: int
    memory_stride: int
    busy: int
    busy_stride: int
    status: int

    @property
    def tail(self) -> int:
        """The offset of the `Signals`. Layout 0 lacks the last of them."""
        return self.records + _MAX_PROCESSES * self.record_size


_V0 = Layout(
    size=1197897,
    uuids=56,
    limits=1592,
    records=1848,
    record_size=1168,
    memory_stride=40,
    busy=792,
    busy_stride=24,
    status=1160,
)
_V1 = Layout(
    size=2008953,
    uuids=64,
    limits=1600,
    records=1856,
    record_size=1960,
    memory_stride=64,
    busy=1176,
    busy_stride=48,
    status=1928,
)
_V1_SEMAPHORES = (24, _V1.tail + 24)


class Limits(Struct, frozen=True, omit_defaults=True):
    """What a container's region must say."""

    memory: tuple[int, ...]  # This has the bytes for each card.
    cores: int  # 0 means no limit.
    priority: int
    cores_by_card: tuple[int, ...] = ()  # If the cards have unequal cores, as a claim's may, these replace `cores`.

    def fields(self, layout: Layout) -> dict[int, bytes]:
        """Returns the limits as the library stores them, by offset."""
        memory = self.memory + (0,) * (MAX_CARDS - len(self.memory))
        cores = [each or 100 for each in (*self.cores_by_card, *(self.cores,) * MAX_CARDS)[:MAX_CARDS]]
        return {
            layout.limits: struct.pack(f"<{2 * MAX_CARDS}Q", *memory, *cores),
            layout.tail + 12: struct.pack("<i", self.priority),
        }


def write_new_region(path: Path, limits: Limits) -> None:
    """Writes a region of layout 1.2, as the library would have made it with those limits."""
    semaphore = ctypes.create_string_buffer(_SEMAPHORE_BYTES)
    ctypes.CDLL(None).sem_init(semaphore, 1, 1)  # Left at zero, it would make each process wait 5 minutes and exit.
    fields = _version_and_limits(limits) | dict.fromkeys(_V1_SEMAPHORES, semaphore.raw)
    fields[_V1.tail] = struct.pack("<3i", 0, 1, 2)
    with replacing(path, 0o666) as file:
        # The library maps the file, and a write to a hole on a full disk would kill its process.
        os.posix_fallocate(file.fileno(), 0, _V1.size)
        for offset, value in fields.items():
            file.seek(offset)
            file.write(value)


def is_new_region(content: bytes, limits: Limits) -> bool:
    """True if a region that the library made has the size, version and limits that `write_new_region` would give it."""
    fields = _version_and_limits(limits)
    return len(content) == _V1.size and all(content.startswith(value, offset) for offset, value in fields.items())


def _version_and_limits(limits: Limits) -> dict[int, bytes]:
    return {0: struct.pack("<iII", _MAGIC, 1, 2)} | limits.fields(_V1)


class Signals(NamedTuple):
    """The fields through which the library and the node agent tell each other about activity."""

    processes: int
    switch: int  # At 1, the library holds the container to its cores.
    recent_kernel: int  # The library sets 2 at a launch, and waits while it is negative.
    priority: int
    last_kernel: int  # This is a Unix time, or 0 if it is unknown.

    @property
    def is_untouched(self) -> bool:
        """True if the plugin wrote the region, and no process has opened it yet."""
        return not (self.processes or self.last_kernel)


class CardUse(NamedTuple):
    """What all of a container's processes use of one card, by their own account."""

    uuid: str
    limit: int  # This and the next four are in bytes.
    context: int
    module: int
    data: int
    total: int
    busy_percent: int


class Region:
    """An open region file."""

    def __init__(self, descriptor: int, layout: Layout) -> None:
        self._descriptor, self._layout = descriptor, layout

    def signals(self) -> Signals:
        raw = Signals(*struct.unpack("<4iQ", self._read(self._layout.tail, 24)))
        last_kernel = raw.last_kernel if self._layout is _V1 else 0
        return raw._replace(processes=min(max(raw.processes, 0), _MAX_PROCESSES), last_kernel=last_kernel)

    def set_switch(self, value: int) -> None:
        os.pwrite(self._descriptor, struct.pack("<i", value), self._layout.tail + 4)

    def set_recent_kernel(self, value: int) -> None:
        os.pwrite(self._descriptor, struct.pack("<i", value), self._layout.tail + 8)

    def enforce(self, limits: Limits) -> bool:
        """Writes the limits where the region has others. Returns True if it had."""
        fields = limits.fields(self._layout)
        changed = [offset for offset, value in fields.items() if self._read(offset, len(value)) != value]
        for offset in changed:
            os.pwrite(self._descriptor, fields[offset], offset)
        return bool(changed)

    def cards(self, count: int) -> list[CardUse]:
        """Returns the first `count` cards, as the container numbers them."""
        at = self._layout
        data = self._read(0, at.records + self.signals().processes * at.record_size)
        records = range(at.records, len(data), at.record_size)
        running = [record for record in records if struct.unpack_from("<i", data, record + at.status)[0]]
        cards = []
        for card in range(min(count, MAX_CARDS)):
            memory = [struct.unpack_from("<3Q8xQ", data, record + 8 + card * at.memory_stride) for record in running]
            context, module, buffers, total = (sum(process[field] for process in memory) for field in range(4))
            busy = sum(struct.unpack_from("<Q", data, r + at.busy + card * at.busy_stride)[0] for r in running)
            uuid = data[at.uuids + card * _UUID_BYTES :][:40].partition(b"\0")[0].decode(errors="replace")
            (limit,) = struct.unpack_from("<Q", data, at.limits + 8 * card)
            cards.append(CardUse(uuid, limit, context, module, buffers, total, min(busy, 100)))
        return cards

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset).ljust(size, b"\0")


@contextmanager
def open_region(folder: Path) -> Iterator[Region | None]:
    """Yields the region in a folder, or None while there is none. Raises WireError if its layout is unknown."""
    descriptor = None
    with suppress(OSError), os.scandir(folder) as entries:
        caches = (entry for entry in islice(entries, _MAX_FOLDER_ENTRIES) if entry.name.endswith(".cache"))
        if path := min((entry.path for entry in caches if entry.is_file(follow_symlinks=False)), default=None):
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    if descriptor is None:
        yield None
        return
    try:
        layout = _layout_of(descriptor)
        yield Region(descriptor, layout) if layout else None
    finally:
        os.close(descriptor)


def _layout_of(descriptor: int) -> Layout | None:
    """Later libraries add fields at the end, so a larger file is read as the last layout that fits it."""
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return None
    magic, major, minor = struct.unpack("<iII", os.pread(descriptor, 12, 0).ljust(12, b"\0"))
    if magic != _MAGIC:
        return None
    if major == 1 and status.st_size >= _V1.size:
        return _V1
    if status.st_size == _V0.size:
        return _V0
    raise WireError(f"its region has an unknown layout: version {major}.{minor}, {status.st_size} bytes")
