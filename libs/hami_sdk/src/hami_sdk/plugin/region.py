"""libvgpu.so's shared region. The container can write anything there, and swap or truncate the file at any moment.

So it is opened without following links, read by position and never mapped, and only known sizes are accepted.
"""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

_MAGIC = 19920718
_CARDS, _PROCESSES, _UUID_BYTES = 16, 1024, 96
_MOST_ENTRIES = 64  # looked at in a container's folder


class Layout(NamedTuple):
    """Offsets in bytes; the last four are within a process's record."""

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
        """Four i32: process count, utilisation switch, recent kernel, priority. In 1.x, the last kernel's time too."""
        return self.records + _PROCESSES * self.record_size


_V0 = Layout(
    uuids=56, limits=1592, records=1848, record_size=1168, memory_stride=40, busy=792, busy_stride=24, status=1160
)
_V1 = Layout(
    uuids=64, limits=1600, records=1856, record_size=1960, memory_stride=64, busy=1176, busy_stride=48, status=1928
)
_LAYOUT_BY_SIZE = {1197897: _V0, 2008953: _V1}


class Signals(NamedTuple):
    processes: int
    switch: int  # 1: hold the container to its cores
    recent_kernel: int  # the library sets 2 at a launch, and waits while it is negative
    priority: int
    last_kernel: int  # Unix seconds; 0 if unknown


class CardUse(NamedTuple):
    uuid: str
    limit: int  # bytes, as are the next four
    context: int
    module: int
    data: int
    total: int
    busy_percent: int


class Region:
    def __init__(self, descriptor: int, layout: Layout) -> None:
        self._descriptor, self._layout = descriptor, layout

    def signals(self) -> Signals:
        raw = Signals(*struct.unpack("<4iQ", self._read(self._layout.tail, 24)))
        last_kernel = raw.last_kernel if self._layout is _V1 else 0
        return raw._replace(processes=min(max(raw.processes, 0), _PROCESSES), last_kernel=last_kernel)

    def set_switch(self, value: int) -> None:
        os.pwrite(self._descriptor, struct.pack("<i", value), self._layout.tail + 4)

    def set_recent_kernel(self, value: int) -> None:
        os.pwrite(self._descriptor, struct.pack("<i", value), self._layout.tail + 8)

    def cards(self, count: int) -> list[CardUse]:
        """The first `count` cards, as the container numbers them."""
        at = self._layout
        data = self._read(0, at.records + self.signals().processes * at.record_size)
        records = range(at.records, len(data), at.record_size)
        running = [record for record in records if struct.unpack_from("<i", data, record + at.status)[0]]
        cards = []
        for card in range(min(count, _CARDS)):
            memory = [struct.unpack_from("<3Q8xQ", data, record + 8 + card * at.memory_stride) for record in running]
            context, module, buffers, total = map(sum, zip((0, 0, 0, 0), *memory, strict=True))
            busy = sum(struct.unpack_from("<Q", data, r + at.busy + card * at.busy_stride)[0] for r in running)
            uuid = data[at.uuids + card * _UUID_BYTES :][:40].partition(b"\0")[0].decode(errors="replace")
            (limit,) = struct.unpack_from("<Q", data, at.limits + 8 * card)
            cards.append(CardUse(uuid, limit, context, module, buffers, total, min(busy, 100)))
        return cards

    def is_initialised(self) -> bool:
        magic, major = struct.unpack("<iI", self._read(0, 8))
        return bool(magic == _MAGIC and (self._layout is _V0 or major == 1))

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset).ljust(size, b"\0")


@contextmanager
def open_region(folder: Path) -> Iterator[Region | None]:
    """The region in a container's folder, or None while it has no sound one."""
    descriptor = region = None
    with suppress(OSError), os.scandir(folder) as entries:
        caches = (e for e in islice(entries, _MOST_ENTRIES) if e.name.endswith(".cache"))
        if path := min((e.path for e in caches if e.is_file(follow_symlinks=False)), default=None):
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and (layout := _LAYOUT_BY_SIZE.get(status.st_size)):
                region = found if (found := Region(descriptor, layout)).is_initialised() else None
    try:
        yield region
    finally:
        if descriptor is not None:
            os.close(descriptor)
