"""The API server stores `managedFields` nested 10,000 deep, at the wish of any pod's owner. Python cannot read that."""

import re

import msgspec

_KEPT_LEVELS = 100
_SPARE_LEVELS = 200  # whoever decodes it later is deeper in the stack than we are
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]')
_scan = msgspec.json.Decoder(msgspec.Raw).decode


def readable(content: bytes) -> bytes:
    """The same JSON; but if it is too deep to decode, with null for what lies deeper than any field we read."""
    try:
        _scan(b"".join((b"[" * _SPARE_LEVELS, content, b"]" * _SPARE_LEVELS)))
    except RecursionError:
        return _pruned(content)
    except msgspec.DecodeError:
        pass  # its reader will say so
    return content


def _pruned(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(content):
        if token[0] in b"[{":
            if (depth := depth + 1) == _KEPT_LEVELS + 1:
                kept.append(content[start : token.start()])
        elif token[0] in b"]}" and (depth := depth - 1) == _KEPT_LEVELS:
            start = token.end()
    return b"null".join([*kept, content[start:] if depth <= _KEPT_LEVELS else b""])
