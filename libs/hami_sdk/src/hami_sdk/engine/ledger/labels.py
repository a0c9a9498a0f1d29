"""Label selectors over many objects at once."""

from collections.abc import Collection
from typing import Protocol

import numpy as np

from hami_sdk.engine.ledger.columns import Floats, Mask
from hami_sdk.model.label_selectors import Selector


class LabelColumns(Protocol):
    """The labels of some objects. Each result has an entry for every object."""

    def has_label(self, key: str, values: Collection[str] | None = None) -> Mask:
        """Without `values`, any value will do."""

    def label_numbers(self, key: str) -> Floats:
        """Returns `label_number` of each value."""


def select(selector: Selector, labels: LabelColumns, among: Mask) -> Mask:
    """Does what `Requirement.matches` does, for every object in `among`."""
    selected = among.copy()
    for requirement in selector:
        key, operator = requirement.key, requirement.operator
        if operator in ("In", "NotIn"):
            selected &= labels.has_label(key, requirement.values) == (operator == "In")
        elif operator in ("Exists", "DoesNotExist"):
            selected &= labels.has_label(key) == (operator == "Exists")
        elif operator == "Gt":
            selected &= labels.label_numbers(key) > requirement.number
        elif operator == "Lt":
            selected &= labels.label_numbers(key) < requirement.number
        else:
            return np.zeros_like(among)
    return selected
