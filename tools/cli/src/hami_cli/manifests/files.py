"""Manifests as people keep them: YAML or JSON, several documents, Lists, files, folders or standard input."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml

from hami_sdk.config.loader import MAX_VALUES, TOO_MANY_VALUES, StrictLoader
from hami_sdk.model.errors import HamiError

MAX_BYTES = 256 * 2**20  # One file may be the dump of a large cluster.
_MAX_WARNINGS = 1000  # Of one file's repeated keys, only so many are named.
_SUFFIXES = (".yaml", ".yml", ".json")
_NO_KIND = "it holds something that has no `kind`, and so is no Kubernetes object"

Json = dict[str, Any]
T = TypeVar("T")


class ManifestError(HamiError):
    """A file cannot be read as Kubernetes objects."""


class Manifest(NamedTuple):
    """One Kubernetes object from a file."""

    source: str  # its file
    content: Json

    @property
    def kind(self) -> str:
        return str(self.content["kind"])

    @property
    def metadata(self) -> Json:
        return metadata if isinstance(metadata := self.content.get("metadata"), dict) else {}

    @property
    def name(self) -> str:
        return str(self.metadata.get("name") or self.metadata.get("generateName") or "")

    @property
    def namespace(self) -> str:
        """It is empty if the manifest names none."""
        return str(self.metadata.get("namespace") or "")

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}".strip()


class Level(StrEnum):
    """How much a remark matters."""

    SKIPPED = "skipped"  # A folder holds something that is no manifest, such as a chart's values.
    WARNING = "warning"  # It was read, but is probably not what its author meant.
    NOT_CHECKED = "not checked"  # It names our resources in a place that we cannot interpret.
    UNREADABLE = "unreadable"


class Remark(NamedTuple):
    """Something that the user should know about a file. It does not keep the other files from being read."""

    level: Level
    source: str
    text: str

    def __str__(self) -> str:
        return f"{self.source}: {self.text}"


class LenientLoader(StrictLoader):
    """Reads YAML as kubectl and Helm do: of a repeated key the last counts, and a date is text."""

    text_tags = (*StrictLoader.text_tags, "timestamp")

    def __init__(self, content: bytes, warn: Callable[[str], object] = id) -> None:
        super().__init__(content)
        self._warn = warn

    def on_repeated_key(self, key: str, event: Any) -> None:
        self._warn(f"line {event.start_mark.line + 1}: key `{key}` is given twice, and the last counts")


def typed(content: Json, shape: type[T]) -> T:
    """Raises msgspec's ValidationError. As in Kubernetes, a null stands for a field that is left out."""
    try:
        return msgspec.convert(content, shape)
    except msgspec.ValidationError:  # Few objects have a null that matters, so the others are spared the copy.
        return msgspec.convert(_without_nulls(content), shape)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def source_of(path: str) -> str:
    return "standard input" if path == "-" else str(Path(path))


def files_in(path: str) -> list[Path]:
    """A folder stands for all the manifests below it."""
    if not Path(path).is_dir():
        return [Path(path)]
    return sorted(file for file in Path(path).rglob("*") if file.suffix.lower() in _SUFFIXES and not file.is_dir())


def read_manifests(paths: Sequence[str], remarks: list[Remark]) -> list[Manifest]:
    """Returns every object, with Lists opened, and adds to `remarks`. Raises ManifestError if there is no object."""
    manifests, found = list[Manifest](), list[Remark]()
    for path in paths:
        if path == "-":
            manifests += parse_manifests(sys.stdin.buffer.read(MAX_BYTES + 1), source_of(path), found)
            continue
        for file in files_in(path):
            try:
                with file.open("rb") as opened:
                    content = opened.read(MAX_BYTES + 1)
            except OSError as error:
                found.append(Remark(Level.UNREADABLE, str(file), str(error.strerror)))
            else:
                manifests += parse_manifests(content, str(file), found, in_folder=file != Path(path))
    if not manifests:  # The command before a pipe may have failed.
        raise_if_unreadable(found)
        raise ManifestError(f"there is no Kubernetes object in {', '.join(map(source_of, paths))}")
    remarks += dict.fromkeys(found)
    return manifests


def raise_if_unreadable(remarks: Sequence[Remark]) -> None:
    for remark in remarks:
        if remark.level is Level.UNREADABLE:
            raise ManifestError(str(remark))


def parse_manifests(content: bytes, source: str, remarks: list[Remark], *, in_folder: bool = False) -> list[Manifest]:
    """The documents before a syntax error are returned too."""
    manifests, levels, warnings = list[Manifest](), dict[Level, None](), deque[str](maxlen=_MAX_WARNINGS)
    cause = ""
    try:
        _check_size(content)
        for document in _documents(content, warnings.append):
            for each in _objects(document):
                if isinstance(each, dict) and each.get("kind") and isinstance(each["kind"], str):
                    manifests.append(Manifest(source, each))
                elif in_folder and not (isinstance(each, dict) and {"apiVersion", "spec"} <= each.keys()):
                    levels[Level.SKIPPED] = None
                else:
                    levels[Level.UNREADABLE] = None
    except RecursionError:
        cause = "it is nested too deeply"
    except (yaml.YAMLError, ValueError) as error:
        cause = _cause(error, content)
    remarks += (Remark(level, source, _NO_KIND) for level in levels)
    if cause:
        remarks.append(Remark(Level.UNREADABLE, source, cause))
    remarks += (Remark(Level.WARNING, source, warning) for warning in warnings)
    return manifests


def _check_size(content: bytes) -> None:
    """Memory grows with the values, and few bytes can hold many. They are counted before any is made."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
    # Every value follows one of these marks, or begins a line. A line after a comma is the same value.
    marks = sum(map(content.count, (b",", b"[", b"{", b"- ")))
    lines = max(content.count(end) - content.count(b"," + end) for end in (b"\n", b"\r"))
    if marks + lines > MAX_VALUES:
        raise ValueError(TOO_MANY_VALUES)


def _cause(error: Exception, content: bytes) -> str:
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return " ".join(str(error).split())
    advice = "; if this is a Helm template, pipe `helm template` in instead" if b"{{" in content else ""
    return f"line {error.problem_mark.line + 1}: {error.problem}{advice}"


def _documents(content: bytes, warn: Callable[[str], object]) -> Iterator[Any]:
    for decode in (lambda text: [msgspec.json.decode(text)], msgspec.json.Decoder(Json | list[Any]).decode_lines):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # JSON is read far faster than YAML.
            yield from decode(content.removeprefix(b"\xef\xbb\xbf"))
            return
    yield from LenientLoader(content, warn).documents()


def _objects(document: Any, implied_kind: str = "") -> Iterator[Any]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, implied_kind)
    elif isinstance(document, dict) and document:
        kind = document.get("kind", implied_kind)
        if isinstance(kind, str) and kind.endswith("List") and "items" in document:
            yield from _objects(document["items"], kind.removesuffix("List"))  # A PodList's items have no kind.
        else:
            yield document if "kind" in document else {**document, "kind": kind}
    elif document:
        yield document
