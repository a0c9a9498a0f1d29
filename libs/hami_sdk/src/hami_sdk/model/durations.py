"""Durations, written as Kubernetes writes them, such as `90s` or `1h30m`."""

import re
from itertools import dropwhile

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")


def seconds_of(duration: str) -> float | None:
    """Returns None if the text is no duration."""
    if not re.fullmatch(f"(?:{_PART.pattern})+", duration):
        return None
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _PART.findall(duration))


def seconds_with_days(duration: str) -> float | None:
    """Like `seconds_of`, for long durations, which may also start with days, as in `7d` or `1d12h`."""
    days = re.match(r"([0-9]{1,5})d", duration)
    if days is None:
        return seconds_of(duration)
    rest = seconds_of(duration[days.end() :] or "0s")
    return None if rest is None else int(days[1]) * 86400 + rest


def duration_text(seconds: float) -> str:
    """Returns its two largest units, as kubectl shows an age: `45s`, `3h12m`, `2d4h`."""
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = list(dropwhile(lambda part: not part[0], [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]))
    return "".join(f"{amount}{unit}" for amount, unit in parts[:2] if amount) or "0s"
