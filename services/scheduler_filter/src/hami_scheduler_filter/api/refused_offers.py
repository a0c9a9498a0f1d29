"""What a pod that found no room is told. A full cluster tells pod after pod the same, so the last answer is kept."""

from collections.abc import Sequence

import numpy as np

from hami_scheduler_filter.telemetry.events import RefusedOffer
from hami_sdk.engine.ledger.columns import Rows
from hami_sdk.engine.ledger.ledger import NO_ROW, Ledger
from hami_sdk.engine.reasons import Refusal


class RefusedOffers:
    """Recognises the same nodes with the same refusals, in whatever order kube-scheduler offers them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._last = RefusedOffer([], [])
        self._last_by_row: list[Refusal | None] = []
        self._last_rows_by_name: Rows | None = None

    def of(self, names: Sequence[str], refusals: Sequence[Refusal | None], rows: Rows) -> RefusedOffer:
        """`refusals` and `rows` have an entry for each name."""
        scattered = np.empty(len(self._ledger.by_row), object)
        scattered[rows] = np.fromiter(refusals, object, len(refusals))
        by_row, rows_by_name = scattered.tolist(), self._ledger.rows_by_name
        is_same = (
            rows_by_name is self._last_rows_by_name  # Otherwise a row may belong to another node by now.
            and by_row[NO_ROW] is None  # Unknown nodes share that row, whatever their names.
            and by_row == self._last_by_row
            and len(names) == len(self._last.names)
        )
        if not is_same:
            self._last, self._last_by_row = RefusedOffer(names, refusals), by_row
            self._last_rows_by_name = rows_by_name
        return self._last
