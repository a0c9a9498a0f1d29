"""What the checks found wrong, and what they could not look at."""

from collections.abc import Awaitable
from typing import TypeVar

from hami_cli.insight.output import Json
from hami_sdk.model.errors import HamiError

T = TypeVar("T")


class Findings:
    """Collects the results of the checks, which run side by side."""

    def __init__(self) -> None:
        self.problems: list[Json] = []
        self.not_checked: list[Json] = []

    def problem(self, check: str, message: str, runbook: str = "") -> None:
        """`runbook` is a heading in docs/runbooks.md."""
        self.problems.append({"check": check, "message": message, "runbook": runbook})

    def skip(self, check: str, why: str) -> None:
        self.not_checked.append({"check": check, "why": why})

    async def attempt(self, check: str, work: Awaitable[T]) -> T | None:
        """Returns None if the check could not be made. One that fails must not hide the others' results."""
        try:
            return await work
        except HamiError as error:
            self.skip(check, str(error))
            return None
