"""Each node's row, by name. Every filter call asks for thousands."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

NO_ROW = 0  # stands for every node that is not known
_MASK = 2**16 - 1


class RowIndex:
    """It goes by the names' 64-bit hashes. A dict would also read each stored name, a cache miss for every node."""

    def __init__(self) -> None:
        self._row_of: dict[str, int] = {}
        self._likely_rows = np.zeros(_MASK + 1, np.int32)  # by the low bits of a hash; the last name to come wins
        self._hashes = np.zeros(1, np.int64)  # by row

    def add(self, name: str, row: int) -> None:
        if row >= len(self._hashes):
            self._hashes = np.concatenate([self._hashes, np.zeros(row + 1, np.int64)])
        self._row_of[name] = self._likely_rows[hash(name) & _MASK] = row
        self._hashes[row] = hash(name)

    def remove(self, name: str) -> None:
        self._hashes[self._row_of.pop(name)] = -1  # which no hash is

    def rows(self, names: Sequence[str]) -> NDArray[np.intp]:
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        rows = self._likely_rows.take(hashes & _MASK).astype(np.intp)
        missed = np.flatnonzero(self._hashes.take(rows) != hashes).tolist()
        rows[missed] = [self._row_of.get(names[position], NO_ROW) for position in missed]
        return rows
