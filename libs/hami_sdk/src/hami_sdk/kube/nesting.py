"""Any pod's owner can have the API server store `managedFields` nested 10,000 deep, which Python cannot decode."""

import re

import msgspec

_KEPT_LEVELS = 100
_SPARE_LEVELS = 200  # The code that decodes the JSON later may be deeper in the stack.
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]')
_scan = msgspec.json.Decoder(msgspec.Raw).decode


def readable(content: bytes) -> bytes:
    """Returns the JSON unchanged if it can be decoded. Otherwise, values deeper than any that we read become null."""
    try:
        _scan(b"".join((b"[" * _SPARE_LEVELS, content, b"]" * _SPARE_LEVELS)))
    except RecursionError:
        return _pruned(content)
    except msgspec.DecodeError:
        pass  # The caller reports malformed JSON when it decodes it.
    return content


def _pruned(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(content):
        if token[0] in b"[{":
            depth += 1
            if depth == _KEPT_LEVELS + 1:
                kept.append(content[start : token.start()])
        elif token[0] in b"]}":
            depth -= 1
            if depth == _KEPT_LEVELS:
                start = token.end()
    tail = content[start:] if depth <= _KEPT_LEVELS else b""
    return b"null".join([*kept, tail])
