"""CSV as people and spreadsheets save it. Every error names the file, the line and the column."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from hami_cli.manifests.files import Level, Remark
from hami_sdk.model.errors import HamiError

MAX_BYTES = 256 * 2**20
_SEPARATORS = ",;\t"
_HEADER_WITHIN = 50  # The header is within this many lines, since a sheet may have a title.
_NUMBER = re.compile(r"\+?\d{1,18}(?:[.,]\d{0,18})?(?:[eE][+-]?\d{1,2})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*")
_WORD_FOR_A_TOTAL = re.compile(
    r"(grand |sub-?)?totals?( .*)?|.* total|sum|summe|gesamt|totale|average|all( \w+)?|合计|总计|合計|итого",
    re.IGNORECASE,
)
_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")


class InputError(HamiError):
    """A fleet or a workload cannot be used."""


def is_sheet(path: str) -> bool:
    return Path(path).suffix.lower() in (".csv", ".tsv", ".txt")


class Row(NamedTuple):
    """One line of a CSV file, which knows where it is from so that errors can say so."""

    file: str
    line: int
    cells: dict[str, str]  # The key is the column. One that the file lacks reads as empty.
    separator: str

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def wrong(self, column: str, rule: str) -> InputError:
        written = repr(self.text(column)[:40]) if self.text(column) else "an empty cell"
        return InputError(f"{self.file}, line {self.line}, column {column}: {written} {rule}")

    def number(self, column: str) -> Decimal | None:
        """None for an empty cell."""
        if not (text := self.text(column)):
            return None
        if grouped := _THOUSANDS.fullmatch(text):
            mark = grouped[1]
            if text.count(mark) == 1 and mark in ".," and not mark == self.separator == ",":
                raise self.wrong(column, "is ambiguous: write it with no thousands separator, or with other decimals")
            text = text.replace(mark, "")
        if not _NUMBER.fullmatch(text):
            raise self.wrong(column, "is not a number from 0 up")
        return Decimal(text.replace(",", "."))

    def whole(self, column: str, most: int = 2**31 - 1, *, least: int = 0, default: int | None = None) -> int:
        number = self.number(column)
        if number is None and default is not None:
            return default
        if number is None or not least <= number <= most or number % 1:
            raise self.wrong(column, f"is not a whole number from {least} to {most}")
        return int(number)


def read_rows(path: str, required: Collection[str]) -> Iterator[Row]:
    lines = io.StringIO(_read_text(path), newline="")
    try:
        header_line, separator, columns = _find_header(path, lines, required)
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), header_line + 1
        for record in reader:
            cells = [" ".join(cell.split()) for cell in record]  # This also mends non-breaking spaces.
            if any(cells[len(columns) :]):
                raise InputError(f"{path}, line {line}, column {len(columns) + 1}: the header has no such column")
            if any(cells):
                yield Row(path, line, dict(zip(columns, cells, strict=False)), separator)
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}; check its quotes") from error


def without_totals(rows: Iterable[Row], name: str, amounts: Sequence[str], remarks: list[Remark]) -> Iterator[Row]:
    """Leaves out the rows in which a sheet sums up the others. `name` and `amounts` are columns."""
    above: list[Row] = []
    for row in rows:
        label = row.text(name)
        is_labelled, could_be_a_name = _WORD_FOR_A_TOTAL.fullmatch(label.rstrip(": ")), _OBJECT_NAME.fullmatch(label)
        if is_labelled and (not could_be_a_name or _adds_up(row, above, amounts)):
            remarks.append(
                Remark(Level.WARNING, row.file, f"line {row.line}: the row {label!r} is left out as a total")
            )
            continue
        # One large node can equal the small ones above it, so a row must also look unlike the others.
        if len(above) > 1 and _stands_out(row, above[-1], name) and _adds_up(row, above, amounts):
            raise row.wrong(name, "is in a row that sums up those above it: delete it, or else move it to the top")
        above.append(row)
        yield row


def _stands_out(row: Row, previous: Row, name: str) -> bool:
    lacks_a_model = bool(previous.text("model")) and not row.text("model")
    return lacks_a_model or bool(
        _OBJECT_NAME.fullmatch(previous.text(name)) and not _OBJECT_NAME.fullmatch(row.text(name))
    )


def _adds_up(row: Row, above: Sequence[Row], amounts: Sequence[str]) -> bool:
    for column in amounts:
        left = row.number(column) or Decimal()
        for other in above:
            if (left := left - (other.number(column) or 0)) < 0:  # For an ordinary row, this ends the loop early.
                return False
        if left:
            return False
    return bool(above)


def _read_text(path: str) -> str:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES // 2**20} MiB")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f'{path}, line {line}: not UTF-8 text; save it as "CSV UTF-8"') from error


def _find_header(path: str, lines: Iterator[str], required: Collection[str]) -> tuple[int, str, list[str]]:
    closest = (1, list(required))
    for line, text in zip(range(1, _HEADER_WITHIN + 1), lines, strict=False):
        for separator in _SEPARATORS:
            columns = ["_".join(cell.strip().strip('"').lower().split()) for cell in text.split(separator)]
            if not (missing := [name for name in required if name not in columns]):
                if twice := next((name for i, name in enumerate(columns) if name and name in columns[:i]), None):
                    raise InputError(f"{path}, line {line}, column {twice}: the header has it twice")
                return line, separator, columns
            closest = min(closest, (line, missing), key=lambda found: len(found[1]))
    raise InputError(f"{path}, line {closest[0]}: the header lacks the column {', '.join(closest[1])}")
