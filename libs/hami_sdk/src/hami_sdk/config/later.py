"""Keys that HAMi's device config has since v2.11, and that do not map one to one onto our sections."""

from collections.abc import Iterator
from typing import Any

import msgspec

# HAMi v2.10 has these on each Ascend chip, and v2.11 has them once, for all chips.
_FOR_EVERY_CHIP: dict[str, type] = {"overwriteEnv": bool, "runtimeClassName": str}
# These configure things that we do not have, by section and key.
_SKIPPED = {
    ("nvidia", "reportNodeCapacity"): "the chart's devicePlugin.reportNodeCapacity turns that on, for every node",
    ("remotegpu", "server"): "run the Lupine servers yourself",
    ("remotegpu", "sessionImage"): "no relay pods are started",
    ("remotegpu", "sessionImagePullSecrets"): "no relay pods are started",
}


def accept_later_keys(document: dict[str, Any]) -> Iterator[str]:
    """Changes the document in place, and yields a sentence for each key that is set in vain. Raises ValueError."""
    if isinstance(vnpus := document.get("vnpus"), dict):
        for key, shape in _FOR_EVERY_CHIP.items():
            if key in vnpus:
                _give_to_every_chip(vnpus.get("configs"), key, vnpus.pop(key), shape)
    for (name, key), instead in _SKIPPED.items():
        if isinstance(section := document.get(name), dict) and section.pop(key, None):
            yield f"{name}.{key} is skipped: {instead}"
    if document.pop("tecorigin", None) is not None:
        yield "tecorigin is skipped: that vendor is not supported"


def _give_to_every_chip(chips: Any, key: str, value: Any, shape: type) -> None:
    def read(given: Any) -> object:
        try:
            return msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"vnpus.{key}: {error}") from error

    for number, chip in enumerate(chips if isinstance(chips, list) else ()):
        if isinstance(chip, dict) and read(chip.setdefault(key, value)) != read(value):
            raise ValueError(
                f"vnpus.{key} is {value!r} but vnpus.configs[{number}].{key} is {chip[key]!r}; remove one of them"
            )
