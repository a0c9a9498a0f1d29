"""CEL selectors, evaluated by the CEL project's own runtime. Importing this module loads that library."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from hami_sdk.dra.cel_library import declarations
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.selector_cost import is_string, tokens_of

_MAPS = ("attributes", "capacity")
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)'")
# Once its string literals are emptied and its spaces dropped, a selector reads one attribute in one of these ways.
_READS_ONE_VALUE = re.compile(r'device\.(?:driver|(?:attributes|capacity)\[\??""\](?:\.\??\w+(?![\w(])|\[\??""\]))')


class SelectorFailed(Exception):
    """A selector gave an error for one device, as for an attribute that it lacks."""


@cache
def _environment() -> cel.Env:
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()]
    variables = {"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)}
    return cel.NewEnv(variables=variables, extensions=extensions, functions=list(declarations()))


class Selector:
    """One compiled expression. It must have passed `check_selectors`."""

    def __init__(self, expression: str) -> None:
        """Raises ErrInvalidDeviceRequest."""
        tokens = tokens_of(expression)
        try:
            self._program = _environment().compile(_with_default_domains(expression, tokens))
        except RuntimeError as error:
            unknown = _UNDECLARED.search(str(error))
            cause = f"uses {unknown[1]}, which is not supported" if unknown else f"does not compile: {error}"
            raise ErrInvalidDeviceRequest(f"the selector {expression[:80]!r} {cause.splitlines()[0][:200]}") from None
        words = [token[0] for token in tokens]
        outline = "".join('""' if is_string(word) else word for word in words)
        names_all_that_it_reads = "device" not in _READS_ONE_VALUE.sub("", outline) and "\\" not in expression
        self._names = frozenset(re.findall(r"\w+", expression)) if names_all_that_it_reads else None

    def may_read(self, name: str) -> bool:
        """False if the result cannot depend on the attribute or capacity with that unqualified name."""
        return self._names is None or name in self._names

    def matches(self, device: Mapping[str, Any]) -> bool:
        """Raises SelectorFailed."""
        try:
            result = self._program.eval(data={"device": device})
        except RuntimeError as error:
            raise SelectorFailed(str(error)) from None
        if result.type() != cel.Type.BOOL:
            raise SelectorFailed(str(result.value()) if result.type() == cel.Type.ERROR else "its result is no bool")
        return bool(result.value())


compile_selector = lru_cache(maxsize=1024)(Selector)


def _with_default_domains(expression: str, tokens: list[re.Match[str]]) -> str:
    """In Kubernetes a domain that a device lacks is an empty map. So `attributes[x]` becomes an optional look-up."""
    insertions: dict[int, str] = {}
    is_domain: list[bool] = []
    words = ["", *(token[0] for token in tokens), ""]
    for previous, token, following in zip(words, tokens, words[2:], strict=False):
        if token[0] == "[":
            is_domain.append(previous in _MAPS and following != "?")
            if is_domain[-1]:
                insertions[token.end()] = "?"
        elif token[0] == "]" and is_domain and is_domain.pop():
            insertions[token.end()] = ".orValue(dyn({}))"
    cuts = [0, *insertions]
    pieces = (expression[start:end] + insertions[end] for start, end in pairwise(cuts))
    return "".join(pieces) + expression[cuts[-1] :]
