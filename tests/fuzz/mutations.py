"""Input that is nearly right, which gets further into a parser than random bytes do.

HAMI_FUZZ=200 runs 200 times as many examples.
"""

import json
import os
import re

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

_NUMBERS = [0, 1, -1, 2, 31, 32, 63, 64, 100, 101, 2**31 - 1, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**30]
_WORDS = [
    *map(str, _NUMBERS),
    *["", " ", ",", ":", ";", "/", "=", "\n", "\0", '"', "{", "[]", "{}", "null", "true", "NaN", "1e999", "0.5", "1Gi"],
    *["²", "٣", "İ", "\ufeff", "9" * 5000, "[" * 3000, "mig", "online", "least-waste", "topology-aware", "mutex,numa"],
]
words = st.sampled_from(_WORDS) | st.text(max_size=6)
scalars = st.sampled_from([*_NUMBERS, None, True, False, 0.5, 1e308, -1e308]) | words
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(words, scalars, max_size=2)
# All of these pass the API server.
quantities = st.sampled_from(["0", "1", "2", "3", "100", "129", "500m", "1k", "16Gi", "2147483648", "9E", "1e999"])


def seeded(examples):
    examples *= int(os.environ.get("HAMI_FUZZ") or 1)
    quiet = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
    return settings(derandomize=True, max_examples=examples, **quiet)


def _places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(tree[key])


@st.composite
def changed_tree(draw, tree):
    """With up to three members replaced, removed or repeated."""
    tree = json.loads(json.dumps(tree))
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(tree))):
            break
        parent, key = places[draw(st.integers(0, len(places) - 1))]
        how = draw(st.sampled_from(["like", "like", "like", "any", "remove", "repeat"]))
        if how == "remove":
            del parent[key]
        elif how == "repeat" and isinstance(parent, list):
            parent.append(json.loads(json.dumps(parent[key])))
        elif how == "like" and isinstance(parent[key], str):
            parent[key] = draw(changed_text(parent[key]))
        else:
            parent[key] = draw(st.sampled_from(_NUMBERS) if how == "like" and type(parent[key]) is int else values)
    return tree


@st.composite
def changed_text(draw, text):
    """JSON mostly stays JSON. Other text has a word or a separator replaced."""
    try:
        tree = json.loads(text)
    except (ValueError, RecursionError):
        tree = None
    if isinstance(tree, dict | list) and draw(st.integers(0, 4)) < 4:
        return json.dumps(draw(changed_tree(tree)))
    pieces = re.findall(r"\w+|\W", text) or [""]
    pieces[draw(st.integers(0, len(pieces) - 1))] = draw(words)
    return "".join(pieces)


@st.composite
def changed_bytes(draw, text):
    """Also cut short, or not UTF-8."""
    if draw(st.integers(0, 5)) < 5:
        return draw(changed_text(text)).encode()
    content = text.encode()
    at = draw(st.integers(0, len(content)))
    return content[:at] + draw(st.sampled_from([b"", b"\xff" + content[at:], b"\\ud800" + content[at:]]))
