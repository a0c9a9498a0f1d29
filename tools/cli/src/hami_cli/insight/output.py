"""Printing: JSON and YAML for scripts, and for people text that reads the same without colour."""

import io
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import msgspec
import yaml
from google.protobuf.message import Message
from rich.console import Console
from rich.style import Style
from rich.text import Text

from hami_cli.insight.commands import Format

Json = dict[str, Any]
Cell = list[tuple[str, str]]  # pieces of text, each with its style
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")
_BAR_CELLS = 20

console = Console(highlight=False, markup=False, emoji=False)


def plain(value: Any) -> Any:
    """A message as dicts and lists. Unlike protobuf's own JSON, it keeps empty fields, and numbers as numbers."""
    if isinstance(value, Message):
        return {field.name: plain(getattr(value, field.name)) for field in value.DESCRIPTOR.fields}
    if isinstance(value, str | int | float):
        return value
    return {key: value[key] for key in sorted(value)} if hasattr(value, "keys") else [plain(item) for item in value]


def printable(value: Any) -> Any:
    """Names and annotations come from other people, and must not steer the terminal."""
    if (text := msgspec.json.encode(value).decode()).isprintable() and "\\" not in text:
        return value  # This is the usual case, and far quicker than looking at each value.
    if isinstance(value, dict):
        return {key: printable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [printable(item) for item in value]
    return _CONTROL.sub("\ufffd", value) if isinstance(value, str) else value


def emit(result: Json, output: Format, show: Callable[[Json], None]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # kubectl also ignores the locale.
    if output is Format.JSON:
        print(msgspec.json.format(msgspec.json.encode(result)).decode(), flush=True)
    elif output is Format.YAML:
        print(yaml.dump(result, Dumper=yaml.CSafeDumper, sort_keys=False, explicit_start=True), end="", flush=True)
    else:
        show(printable(result))


def colour_of(namespace: str) -> str:
    return _COLOURS[zlib.crc32(namespace.encode()) % len(_COLOURS)] if namespace else "bright_black"


def bar(parts: Iterable[tuple[float, str]], unusable: float = 0) -> Cell:
    """Each part is a fraction of the whole, with its style. Neighbours differ in texture as well.

    Of the rest, the fraction `unusable` of the whole is crossed out, so that it is not taken for free room.
    """
    cell: Cell = []
    filled, total = 0, 0.0
    for fraction, style in parts:
        total += fraction
        width = min(max(round(_BAR_CELLS * total) - filled, fraction > 0), _BAR_CELLS - filled)
        cell.append(("█▓"[len(cell) % 2] * width, style))
        filled += width
    crossed = min(round(_BAR_CELLS * unusable), _BAR_CELLS - filled)
    return [*cell, ("·" * (_BAR_CELLS - filled - crossed) + "x" * crossed, "dim")]


def gauge(used: float, total: float, unusable: float = 0) -> Cell:
    fraction = used / total if total else float(used > 0)
    return bar([(fraction, "red" if fraction > 1 else "yellow" if fraction >= 0.9 else "green")], unusable)


def styled(cell: Cell) -> Text:
    return Text.assemble(*cell)


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Cell]]) -> list[str]:
    """Lines like kubectl's. A heading that starts with `>` aligns its column right. Rich's own take 1 ms a row."""
    titles = [[(heading.removeprefix(">"), "bold")] for heading in headings]
    columns = map(_column, headings, zip(titles, *rows, strict=True))
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _column(heading: str, cells: Sequence[str | Cell]) -> list[str]:
    texts = [cell if isinstance(cell, str) else "".join([text for text, _ in cell]) for cell in cells]
    width, pad = max(map(len, texts)), str.rjust if heading.startswith(">") else str.ljust
    if not console.is_terminal or console.no_color:
        return [pad(text, width) for text in texts]
    shown = (
        c if isinstance(c, str) else "".join([_template(style) % text for text, style in c if text]) for c in cells
    )
    return [pad(each, width + len(each) - len(text)) for each, text in zip(shown, texts, strict=True)]


@cache
def _template(style: str) -> str:
    return Style.parse(style).render("%s")
