from enum import StrEnum
from typing import NamedTuple


class Effect(StrEnum):
    """What the switch from HAMi would do to something."""

    REFUSED = "refused"  # stops working until it is mended
    CHANGED = "changed"  # goes on working, differently
    NOT_CHECKED = "not checked"  # could not be looked at
    WARNING = "warning"  # is probably a mistake, with or without the switch


class Finding(NamedTuple):
    """Something that the switch would refuse or change, with its remedy."""

    effect: Effect
    subject: str
    problem: str
    remedy: str
