"""Prints a result's `items` as a table or as CSV, or all of it as JSON. Its `notes` go to standard error."""

import csv
import re
import sys
from collections.abc import Callable, Sequence

from hami_cli.history.commands import Format
from hami_cli.insight import commands
from hami_cli.insight.output import Json, emit

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
# A spreadsheet may run such a text as a formula, or turn it into a number, a date or a truth value.
_NOT_READ_AS_TEXT = re.compile(rf"([^a-z].*|true|false|{_MONTH}[-. ]?[0-9][-.0-9]*)", re.IGNORECASE | re.DOTALL)


def print_result(result: Json, columns: Sequence[str], output: Format, table: Callable[[Json], list[str]]) -> None:
    def show(printable: Json) -> None:
        if output is Format.CSV:
            writer = csv.writer(sys.stdout, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows([_cell(item[column]) for column in columns] for item in printable["items"])
        elif printable["items"]:
            print(*table(printable), sep="\n")
        sys.stdout.flush()
        for note in printable["notes"]:
            print(note, file=sys.stderr)

    emit(result, commands.Format.JSON if output is Format.JSON else commands.Format.TEXT, show)


def _cell(value: object) -> object:
    """An apostrophe in front makes a spreadsheet take the cell as text."""
    return f"'{value}" if isinstance(value, str) and _NOT_READ_AS_TEXT.fullmatch(value) else value
