"""YAML as plain values, built straight from the parser's events.

PyYAML's own loaders first make a tree of nodes, which takes several times the memory of the values.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import yaml

MAX_VALUES = 10_000_000
TOO_MANY_VALUES = f"it has more than the limit of {MAX_VALUES} values; split it into several files"
_MAX_EXPANSION = 100  # YAML aliases may make a document at most this many times as large.
_STANDARD = "tag:yaml.org,2002:"
_SURROGATE = re.compile(rb"\\u[dD][89abAB]")


class _Anchored(NamedTuple):
    value: Any
    size: int  # how many values an alias of it stands for


class StrictLoader:
    """Reads YAML, refuses repeated keys and runaway aliases, and drops keys with no value.

    It raises yaml.YAMLError, ValueError or RecursionError.
    """

    text_tags: ClassVar[tuple[str, ...]] = ("str", "merge", "value")  # A bare `<<` and `=` have the last two.

    def __init__(self, content: bytes) -> None:
        # JSON writes an emoji as two escapes. libyaml refuses those, so such a file is left to the slow parser.
        self._events = yaml.parse(content, yaml.BaseLoader if _SURROGATE.search(content) else yaml.CBaseLoader)
        self._anchors: dict[str, _Anchored | None] = {}  # None while the anchor's value is being read
        self._written = 0  # keys and values in the file so far
        self._expanded = 0  # the same, with each alias counted as all that it stands for
        # Keys and most values repeat, so they share their memory and are converted once.
        self._convert = lru_cache(maxsize=10_000)(_Scalars(self.text_tags).convert)

    def documents(self) -> Iterator[Any]:
        try:
            yield from self._documents()
        except yaml.scanner.ScannerError as error:
            if error.problem == "found character that cannot start any token":  # libyaml does not say which.
                error.problem = "a key or value begins with a tab, `, @ or %; indent with spaces, or quote the value"
            raise

    def _documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, written, expanded = {}, self._written, self._expanded
                document = self._value(next(self._events))
                _check_growth(self._written - written, self._expanded - expanded)
                yield document

    def only_document(self) -> Any:
        documents = self.documents()
        first = next(documents, None)
        for _ in documents:
            raise ValueError("it has more than one document; remove the `---` between them")
        return first

    def on_repeated_key(self, key: str, event: yaml.Event) -> None:
        raise _error(f"key `{key}` is given twice", event)

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event)
        if event.anchor:
            self._anchors[event.anchor] = None
        before = self._expanded
        self._count(1)
        if isinstance(event, yaml.ScalarEvent):
            try:
                value = self._convert(event.value, event.tag, event.implicit)
            except ValueError as error:
                raise _error(str(error), event) from error
        elif event.tag and event.tag != "!" and not event.tag.startswith(_STANDARD):
            raise _error(f"the tag {event.tag} is not known", event)
        else:
            value = self._mapping() if isinstance(event, yaml.MappingStartEvent) else self._sequence()
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._expanded - before)
        return value

    def _aliased(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _error(f"the alias *{event.anchor} has no anchor before it", event)
        if (anchored := self._anchors[event.anchor]) is None:
            raise _error(f"the anchor &{event.anchor} contains itself", event)
        self._count(anchored.size)
        return anchored.value

    def _count(self, size: int) -> None:
        self._written += 1
        self._expanded += size
        if self._expanded > 2 * MAX_VALUES:  # Each value may have a key.
            _check_growth(self._written, self._expanded)
            raise ValueError(TOO_MANY_VALUES)

    def _sequence(self) -> list[Any]:
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self._value(event))
        return items.copy()  # The copy has no spare room.

    def _mapping(self) -> dict[Any, Any]:
        own, merged = dict[Any, Any](), dict[Any, Any]()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self._value(event), self._value(next(self._events))
            if isinstance(key, dict | list):
                advice = "; quote a value that begins with `{` or `[`"
                raise _error(f"a key is itself a map or a list{advice}", event)
            if key == "<<" and isinstance(event, yaml.ScalarEvent) and not event.style:
                for source in reversed(value if isinstance(value, list) else [value]):  # The first listed counts.
                    if not isinstance(source, dict):
                        raise _error("`<<` merges only maps", event)
                    merged |= source
                continue
            if key in own:
                self.on_repeated_key(str(key), event)
            own[key] = value
        # Helm renders an unset value as `key:`, which HAMi reads as left out.
        return {key: value for key, value in (merged | own).items() if value is not None}


class _Scalars(yaml.constructor.SafeConstructor, yaml.resolver.Resolver):
    """PyYAML's rules for which text is a number, a boolean, a date or null."""

    def __init__(self, text_tags: tuple[str, ...]) -> None:
        yaml.constructor.SafeConstructor.__init__(self)
        yaml.resolver.Resolver.__init__(self)
        self._text_tags = {_STANDARD + tag for tag in text_tags}

    def convert(self, text: str, tag: str | None, implicit: tuple[bool, bool]) -> Any:
        if tag is None or tag == "!":
            tag = self.resolve(yaml.ScalarNode, text, implicit)
        try:
            if tag not in self._text_tags:
                return self.construct_document(yaml.ScalarNode(tag, text))
            # The two halves of an emoji are joined here. Half a pair raises.
            return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
        except (LookupError, AttributeError, ValueError, OverflowError, yaml.YAMLError) as error:
            # PyYAML raises all of these, for values such as `!!bool maybe`.
            raise ValueError(f"{text[:40]!r} is no valid {tag.rpartition(':')[2]}") from error


def _check_growth(written: int, expanded: int) -> None:
    if expanded > _MAX_EXPANSION * written:
        raise ValueError(f"its aliases make it more than {_MAX_EXPANSION} times as large")


def _error(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
