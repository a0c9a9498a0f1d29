"""What a container could ask for, from the record of its use. `tests/benchmarks/advice.py` judges this on a trace."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.model.durations import duration_text

MEMORY_MARGIN = 0.4  # This is added to the peak.
CORES_QUANTILE, CORES_MARGIN = 0.95, 0.25
MIN_RECORD_SECONDS = 6 * 3600
_MEMORY_STEP, _CORES_STEP = 256, 5
_MIN_SAVING = 0.1  # A smaller part of a share is not worth the risk.
_MEMORY_GROWTH, _WORK_GROWTH, _MIN_WORK_GROWTH = 0.05, 0.5, 5


class Record(NamedTuple):
    """A container's use of one card, in intervals of the same length. Those in which it did not run are left out."""

    interval: float  # This is in seconds.
    peak_memory: Sequence[float]  # Each interval has its highest MiB.
    mean_busy: Sequence[float]  # Each interval has its mean percent. This is empty if work was not measured.
    usual_busy: float  # The percent is at most this in `CORES_QUANTILE` of the samples.
    has_shared_its_claim: bool = False  # If so, its own use says too little about the claim.

    @property
    def seconds(self) -> float:
        return self.interval * len(self.peak_memory)


class Size(NamedTuple):
    """An amount that is None stays as it is."""

    memory: int | None = None
    cores: int | None = None
    withheld: str = ""  # This says why there is no advice.


def advise_size(record: Record, memory: int, cores: int) -> Size:
    """`memory` and `cores` are the container's share. The advice is never more than that."""
    if why := _why_withheld(record):
        return Size(withheld=why)
    least_memory = _round_up(max(record.peak_memory) * (1 + MEMORY_MARGIN), _MEMORY_STEP)
    least_cores = max(_round_up(record.usual_busy * (1 + CORES_MARGIN), _CORES_STEP), _CORES_STEP)
    knows_work = record.interval * len(record.mean_busy) >= MIN_RECORD_SECONDS
    return Size(
        least_memory if least_memory <= memory * (1 - _MIN_SAVING) else None,
        least_cores if knows_work and least_cores <= cores * (1 - _MIN_SAVING) else None,
    )


def _why_withheld(record: Record) -> str:
    if record.has_shared_its_claim:
        return "it shares its claim with other containers"
    if not record.peak_memory:
        return "the driver does not give its memory"
    if record.seconds < MIN_RECORD_SECONDS:
        return f"the record is shorter than {duration_text(MIN_RECORD_SECONDS)}"
    if not max(record.peak_memory):
        return "it has not used its card at all"
    earlier, lately = _peaks_before_and_in_the_last_third(record.peak_memory)
    if lately > earlier * (1 + _MEMORY_GROWTH):
        return "its memory is still growing"
    earlier, lately = _peaks_before_and_in_the_last_third(record.mean_busy)
    if lately > max(earlier * (1 + _WORK_GROWTH), earlier + _MIN_WORK_GROWTH):
        return "its work is still growing"
    return ""


def _peaks_before_and_in_the_last_third(values: Sequence[float]) -> tuple[float, float]:
    cut = len(values) * 2 // 3
    return max(values[:cut], default=0), max(values[cut:], default=0)


def _round_up(amount: float, step: int) -> int:
    return math.ceil(amount / step - 1e-9) * step
