"""Kubernetes' CEL functions for quantities and semantic versions.

The CEL runtime takes no types of our own, so both are bytes in one canonical form, which makes `==` work on them.
"""

import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

from cel_expr_python import cel

from hami_sdk.model.quantity import NotAQuantity, Quantity, parse_quantity

_QUANTITY, _VERSION = b"quantity ", b"semver "
_NUMBER = r"(0|[1-9]\d{0,18})"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([0-9A-Za-z.-]+))?)(?:\+[0-9A-Za-z.-]+)?", re.ASCII)


def quantity(text: Quantity) -> bytes:
    """Raises ValueError."""
    return _from_number(parse_quantity(text))


def semver(text: str, normalize: bool = False) -> bytes:
    """Raises ValueError."""
    if normalize:
        parts = [part.lstrip("0") or "0" if part.isdigit() else part for part in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3])
    if not (match := _SEMVER.fullmatch(text)):
        raise ValueError(f"{text[:64]!r} is not a semantic version")
    return _VERSION + match[1].encode()


def _from_number(number: int | Fraction) -> bytes:
    return _QUANTITY + str(number).encode()


def _number(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if not value.startswith(_QUANTITY):
        raise NotAQuantity("a quantity was expected")
    return Fraction(value.removeprefix(_QUANTITY).decode())


def _version(value: bytes) -> tuple[Any, ...]:
    """Returns a key that sorts as the specification says: a release comes after its pre-releases."""
    if not (match := _SEMVER.fullmatch(value.removeprefix(_VERSION).decode())):
        raise ValueError("a semantic version was expected")
    pre_release = [(0, int(part)) if part.isdigit() else (1, part) for part in (match[5] or "").split(".")]
    return int(match[2]), int(match[3]), int(match[4]), match[5] is None, pre_release


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _version if left.startswith(_VERSION) else _number
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _is_integer(value: bytes) -> bool:
    number = _number(value)
    return number.denominator == 1 and abs(number) < 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return int(_number(value))


def _succeeds(parse: Callable[..., bytes]) -> Callable[..., bool]:
    def succeeds(*arguments: Any) -> bool:
        try:
            parse(*arguments)
        except ValueError:
            return False
        return True

    return succeeds


def declarations() -> Iterator[cel.FunctionDecl]:
    text, value, flag, whole = cel.Type.STRING, cel.Type.BYTES, cel.Type.BOOL, cel.Type.INT
    # Each function has its result, its lists of parameters and its implementation.
    functions: dict[str, tuple[cel.Type, list[list[cel.Type]], Callable[..., Any]]] = {
        "quantity": (value, [[text]], quantity),
        "isQuantity": (flag, [[text]], _succeeds(quantity)),
        "semver": (value, [[text], [text, flag]], semver),
        "isSemver": (flag, [[text], [text, flag]], _succeeds(semver)),
        "compareTo": (whole, [[value, value]], _compare),
        "isGreaterThan": (flag, [[value, value]], lambda left, right: _compare(left, right) > 0),
        "isLessThan": (flag, [[value, value]], lambda left, right: _compare(left, right) < 0),
        "add": (value, [[value, value], [value, whole]], lambda a, b: _from_number(_number(a) + _number(b))),
        "sub": (value, [[value, value], [value, whole]], lambda a, b: _from_number(_number(a) - _number(b))),
        "sign": (whole, [[value]], lambda each: _compare(each, quantity(0))),
        "isInteger": (flag, [[value]], _is_integer),
        "asInteger": (whole, [[value]], _as_integer),
        "asApproximateFloat": (cel.Type.DOUBLE, [[value]], lambda each: float(_number(each))),
        "major": (whole, [[value]], lambda each: _version(each)[0]),
        "minor": (whole, [[value]], lambda each: _version(each)[1]),
        "patch": (whole, [[value]], lambda each: _version(each)[2]),
    }
    for name, (result, signatures, implementation) in functions.items():
        overloads = [
            # Kubernetes declares `sign` as a plain function, and the rest that take such a value as its methods.
            cel.Overload(f"{name}_{number}", result, types, types[0] == value and name != "sign", implementation)
            for number, types in enumerate(signatures)
        ]
        yield cel.FunctionDecl(name, overloads)
