from enum import StrEnum
from typing import NamedTuple

CHECKS = ("kubelet", "agent", "plugin", "driver", "cards", "limiter", "runtime", "rival")


class Level(StrEnum):
    """How serious a finding is. Only FAIL makes the command exit 1."""

    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class Finding(NamedTuple):
    """The result of one check, with its fix if it needs one."""

    check: str
    level: Level
    message: str
    fix: str = ""
