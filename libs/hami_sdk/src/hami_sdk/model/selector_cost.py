"""A bound on the work of a CEL selector, from its text alone.

An evaluation cannot be interrupted, and the leader places no pod meanwhile. The library stops after 10,000 iterations,
but not before, whatever each one costs. The API server's own bound allows selectors that take a tenth of a second.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

# Compiling cannot be interrupted either. So a pod's distinct selectors may together be little longer than Kubernetes
# lets one be.
MAX_LENGTH, MAX_SELECTORS = 12 * 1024, 64
_MAX_COST = 200_000  # A unit is about one token, evaluated once.
_MIN_WIDTH = 32  # A device has at most this many attributes to loop over.
_COST_OF_A_REGEX = 300
_LOOPS = frozenset(["all", "exists", "exists_one", "existsOne", "filter", "map"])
_BINDS_A_VARIABLE = frozenset(["bind", "map", "optMap", "optFlatMap"])
# Each of these can return a value that is many times larger than its arguments.
_NOT_SUPPORTED = frozenset(["replace", "join", "format", "quote"])

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR] (?: \"\"\".*?\"\"\" | '''.*?''' | "[^"\n]*" | '[^'\n]*' )
    | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' )
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)


def tokens_of(expression: str) -> list[re.Match[str]]:
    """Splits an expression into words, string literals and single signs, without its comments."""
    return [token for token in _TOKEN.finditer(expression) if not token[0].startswith("//")]


def is_string(token: str) -> bool:
    return token.endswith(("'", '"'))


def check_selectors(expressions: Sequence[str]) -> str | None:
    """Says why the selectors of one request are refused, in words that follow "selectors that"."""
    if sum(map(len, expressions)) > MAX_LENGTH:
        return f"are longer than the limit of {MAX_LENGTH} characters"
    estimates = list(map(_estimate, expressions))
    if unsupported := [name for _, names in estimates for name in names]:
        return f"call {min(unsupported)}(), which is not supported"
    if sum(cost for cost, _ in estimates) > _MAX_COST:
        return "may take too long to evaluate: use fewer nested loops, shorter lists or fewer variables"
    return None


@lru_cache(maxsize=1024)
def _estimate(expression: str) -> tuple[int, frozenset[str]]:
    """Returns its cost, and the functions in it whose cost has no bound."""
    tokens = [token[0] for token in tokens_of(expression)]
    calls = [name for name, following in pairwise(tokens) if following == "("]
    return _cost(tokens) * _growth(tokens), _NOT_SUPPORTED.intersection(calls)


def _cost(tokens: list[str]) -> int:
    """Each token costs once for each iteration of the loops around it."""
    width = max(_MIN_WIDTH, tokens.count(",") + 1)
    if "split" in tokens:
        width = max(2 * _MIN_WIDTH, width, *map(len, tokens))
    cost, iterations = 0, [1]
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            iterations.append(min(iterations[-1] * (width if previous in _LOOPS else 1), _MAX_COST))
        elif token == ")" and len(iterations) > 1:
            iterations.pop()
        cost += iterations[-1] * (_COST_OF_A_REGEX if token == "matches" else 1 + len(token) // 16)
    return cost


def _growth(tokens: list[str]) -> int:
    """A variable that is used twice in a sum or a literal can double a value, and the next variable can again."""
    definitions = Counter(name for call, name in zip(tokens, tokens[2:], strict=False) if call in _BINDS_A_VARIABLE)
    uses: Counter[str] = Counter()
    has_sum, opens_literal = "+" in tokens, list[bool]()
    for previous, token in zip(["", *tokens], tokens, strict=False):
        if token in ("[", "{"):
            is_index = token == "[" and previous != "in" and (previous in (")", "]", "}") or previous.isidentifier())
            opens_literal.append(not is_index)
        elif token in ("]", "}") and opens_literal:
            opens_literal.pop()
        elif token in definitions and (has_sum or any(opens_literal)):
            uses[token] += 1
    growth = 1
    for name, count in uses.items():
        growth = min(growth * count ** min(definitions[name], _MIN_WIDTH), _MAX_COST)
    return growth
