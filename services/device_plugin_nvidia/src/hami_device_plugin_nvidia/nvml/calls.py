"""NVML's errors, as ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

from hami_sdk.model.errors import HamiError

Handle = Any
_ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
)


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """None if this card or driver has no such thing."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise


@contextmanager
def doing(what: str) -> Iterator[None]:
    try:
        yield
    except pynvml.NVMLError as error:
        raise HamiError(f"{what}: {error}") from error
