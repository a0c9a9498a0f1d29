"""Durations, written as Kubernetes writes them, such as `90s` or `1h30m`."""

import re

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")


def seconds_of(duration: str) -> float | None:
    """Returns None if the text is no duration."""
    if not re.fullmatch(f"(?:{_PART.pattern})+", duration):
        return None
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _PART.findall(duration))
