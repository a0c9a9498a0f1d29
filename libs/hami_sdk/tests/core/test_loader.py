import json
import tracemalloc

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hami_sdk.config import loader
from hami_sdk.config.reader import load_document
from hami_sdk.model.errors import ConfigError

SCALARS = st.text(max_size=8) | st.integers() | st.booleans() | st.floats(allow_nan=False) | st.dates()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner))


def read(text):
    return load_document(text.encode(), "file")


@given(VALUES, st.booleans())
def test_what_pyyaml_writes_is_read_back(value, flow):
    twice = [value, value]  # The second is written as an alias.
    assert read(yaml.safe_dump(twice, default_flow_style=flow)) == twice


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("", None),
        (
            "[1, '1', !!str 1, !!int '1', 0x10, yes, 'yes', ~, =, <<]",
            [1, "1", "1", 1, 16, True, "yes", None, "=", "<<"],
        ),
        ("{a: , b: [null]}", {"b": [None]}),
        ("[&a {x: 1, y: 1}, &b {x: 2, z: 2}, {y: 3, <<: [*a, *b]}]", {"x": 1, "y": 3, "z": 2}),
        ("[&a {x: 1, y: 1}, {<<: *a, x: }]", {"y": 1}),
        ("{'<<': 1}", {"<<": 1}),
        ("[&a 1, &a 2, *a]", 2),
        (json.dumps({"name": "\N{ROCKET}"}), {"name": "\N{ROCKET}"}),
        (json.dumps({"a": [1]}, indent="\t"), {"a": [1]}),
    ],
)
def test_tags_merges_and_json_are_read_as_in_kubernetes(text, value):
    assert (read(text)[-1] if text.startswith("[&") else read(text)) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: *c", r"\*c has no anchor.*line 2"),
        ("a: {{ .Values.a }}", "a key is itself a map"),
        ("a:\n\tb: 1", "indent with spaces.*line 2"),
        ("a: {<<: 1}", "merges only maps"),
        ("a: !Ref [b]", "!Ref is not known"),
        ("a: !!bool maybe", "'maybe' is no valid bool"),
        ("a: !!python/name:os.system ''", "no valid os.system"),
        (r'a: "\ud83d"', "no valid str"),
        ("a: 1\n---\nb: 2", "more than one document"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(ConfigError, match=cause):
        read(text)


def test_aliases_count_towards_the_limit_of_values(monkeypatch):
    monkeypatch.setattr(loader, "MAX_VALUES", 100)
    assert len(read("[&a {a: 1, b: 2}" + ", {<<: *a}" * 20 + "]")) == 21
    with pytest.raises(ConfigError, match="more than the limit"):
        read("[&a {a: 1, b: 2}" + ", {<<: *a}" * 30 + "]")


def test_reading_takes_little_more_memory_than_the_values():
    text = yaml.safe_dump([{"name": f"pod-{number}", "ready": True} for number in range(2000)])
    tracemalloc.start()
    try:
        values = read(text)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(values) == 2000
    assert peak < 3 * kept
