"""Names of cards and models that match nothing in the fleet. They are allowed, but most are misspelt or out of date."""

from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np

from hami_sdk.engine.ledger.columns import Column, InternedColumn
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.explain.words import listed
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.keys import CORDON

_NAMES_SHOWN = 3
_MAX_NAME_LENGTH = 80
_MAX_NAMES_READ = 256  # Admission refuses longer lists.


def unmatched_selectors(pod: Pod, vendors: Vendors, ledger: Ledger) -> Iterator[str]:
    """Yields a warning for each of the pod's lists of models or card ids that has a name which no card has."""
    annotations = pod.metadata.annotations
    if vendors.option_keys.isdisjoint(annotations):
        return
    for vendor in dict.fromkeys(vendor for container in pod.containers for vendor in vendors.named_by(container)):
        if (table := ledger.tables.get(vendor.device_pool)) is None or not table.listed.any():
            continue  # That the fleet has no such cards is said elsewhere.
        for key in (key for pair in vendor.model_selectors for key in pair if key in annotations):
            models = sorted(_values(table.model, table.listed))
            all_models = ",".join(models).upper()  # A name holds no comma, so it cannot span two models.
            if unknown := [name for name in _names(annotations[key]) if name.upper() not in all_models]:
                yield f"annotation {key}: no card's model contains {_some(unknown)}; the fleet has {_some(models)}"
        for key in (key for pair in vendor.id_selectors for key in pair if key in annotations):
            ids = _values(table.id, table.listed & table.id.among(_names(annotations[key])))
            if unknown := [name for name in _names(annotations[key]) if name not in ids]:
                yield f"annotation {key}: no card has the id {_some(unknown)}"


def unmatched_cordon(node: Node, ledger: Ledger) -> str:
    """Returns a warning if the node's list of cordoned cards has an id that none of its cards has, or else ""."""
    info = ledger.nodes[node.metadata.name]
    ids = [card.id for cards in info.cards.values() for card in cards]
    unknown = [name for name in _names(node.metadata.annotations.get(CORDON, "")) if name not in ids]
    if not unknown or info.faults:  # With a fault, its cards are not all known.
        return ""
    close = get_close_matches(unknown[0][:_MAX_NAME_LENGTH], ids, 1, 0.8)
    advice = f"did you mean {close[0]}?" if close else "it takes card ids, which `hami top -o wide` lists"
    return f"annotation {CORDON}: no card there has the id {_some(unknown)}, so that cordons nothing; {advice}"


def _values(column: InternedColumn, cells: Column) -> set[str]:
    return {column.values[code] for code in np.unique(column.codes[cells]).tolist()}


def _names(text: str) -> list[str]:
    return comma_list(text)[:_MAX_NAMES_READ]


def _some(names: list[str]) -> str:
    # The simulator puts the models of a CSV file in brackets.
    shown = [repr(name.strip("[]")[:_MAX_NAME_LENGTH]) for name in names[:_NAMES_SHOWN]]
    return listed([*shown, f"{len(names) - _NAMES_SHOWN} more"] if len(names) > _NAMES_SHOWN else shown)
