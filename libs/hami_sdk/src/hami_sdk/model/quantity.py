"""Kubernetes quantities, read exactly. The API server rewrites them, so 3000 arrives as `3k`."""

import re
from decimal import ROUND_05UP, Context
from fractions import Fraction
from functools import lru_cache

from hami_sdk.model.errors import WireError

Quantity = str | int | float  # The API server sends text, but manifests also hold bare numbers.
INT32_MAX = 2**31 - 1
_DIGITS_OF_INT64 = 19

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}
_GRAMMAR = re.compile(
    r"(?P<number>[+-]?(?:\d+(?:\.\d*)?|\.\d+))" rf"(?:(?P<exponent>[eE][+-]?\d+)|(?P<suffix>{'|'.join(_SUFFIXES)}))",
    re.ASCII,
)
# The API server takes such as `1e999999`. Beyond this range, which no resource nears, a value stays at its end.
_ARITHMETIC = Context(prec=100, Emin=-100, Emax=100, rounding=ROUND_05UP, traps=[])


class NotAQuantity(WireError, ValueError):
    """The API server refuses such a value, but a simulation's nodes and users' files have not been through it."""


@lru_cache(maxsize=4096, typed=True)
def parse_quantity(quantity: Quantity) -> int | Fraction:
    """Its exact value, as an `int` whenever it is whole. Raises NotAQuantity."""
    text = str(quantity).strip()
    if text.isascii() and text.isdigit() and len(text) <= _DIGITS_OF_INT64:  # This is the commonest form by far.
        return int(text)
    match = _GRAMMAR.fullmatch(text)
    if match is None:
        raise NotAQuantity(f"{repr(quantity)[:40]} is not a Kubernetes quantity")
    number = _ARITHMETIC.create_decimal(match["number"] + (match["exponent"] or ""))
    value = Fraction(number) * _SUFFIXES[match["suffix"] or ""]
    return value.numerator if value.denominator == 1 else value
