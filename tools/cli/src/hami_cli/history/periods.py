"""The period of a report, as the user wrote it."""

import math
import re
import time
from datetime import UTC, datetime
from typing import NamedTuple

from hami_sdk.model.durations import seconds_with_days
from hami_sdk.model.errors import ConfigError
from hami_sdk.wire.lock import rfc3339

_DEFAULT_SINCE = "30d"
_FAR_FUTURE = 2**37


class Period(NamedTuple):
    """Unix times. The start is included, and the end is not."""

    start: int
    end: int


def now() -> int:
    return math.ceil(time.time())


def read_period(since: str, until: str, month: str) -> Period:
    """The period ends now at the latest. Raises ConfigError."""
    present = now()
    if month and (since or until):
        raise ConfigError("--month goes with neither --since nor --until")
    if month:
        start, end = _read_month(month)
    else:
        start = _read_time("--since", since or _DEFAULT_SINCE, present)
        end = _read_time("--until", until, present) if until else present
    if start >= min(end, present):
        why = "has not begun" if start >= present else f"must start before its end, {rfc3339(end)}"
        raise ConfigError(f"the period from {rfc3339(start)} {why}")
    return Period(start, min(end, present))


def _read_month(text: str) -> Period:
    if not (match := re.fullmatch(r"([2-8][0-9]{3})-(0?[1-9]|1[0-2])", text)):
        raise ConfigError(f"--month {text!r}: write it as in 2027-01")
    year, month = map(int, match.groups())
    first, after = datetime(year, month, 1, tzinfo=UTC), datetime(year + month // 12, month % 12 + 1, 1, tzinfo=UTC)
    return Period(int(first.timestamp()), int(after.timestamp()))


def _read_time(flag: str, text: str, present: int) -> int:
    """A time with no zone is in UTC, so that a report is the same for everybody."""
    if (seconds := seconds_with_days(text)) is not None:
        return present - round(min(seconds, present))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"{flag} {text!r}: write it as in 2027-01-31, 2027-01-31T08:00+01:00 or 7d") from None
    return min(max(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), 0), _FAR_FUTURE)
