"""`hami cordon` and `hami uncordon`. They edit the node's annotation with the user's own rights, and need no filter."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from hami_cli.config import load_vendors
from hami_cli.insight.commands import Target
from hami_cli.insight.connection import api_server
from hami_cli.insight.output import printable
from hami_sdk.explain.words import listed
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.errors import ConfigError, WireError
from hami_sdk.model.objects import Node
from hami_sdk.model.text import comma_list
from hami_sdk.wire.keys import CORDON

_MAX_TRIES = 10  # The kubelet and the binder write to a node too.


class Selection(NamedTuple):
    """The cards that the user has named."""

    node: str
    cards: Sequence[str]
    every_card: bool
    device_config_file: str

    @property
    def node_name(self) -> str:
        kind, _, name = self.node.rpartition("/")
        if kind not in ("", "no", "node", "nodes") or not name:
            raise ConfigError(f"{self.node!r} names no node; write NODE CARD, as in: gpu-1 0")
        return name


def run(target: Target, selection: Selection, *, cordoned: bool, dry_run: bool) -> None:
    asyncio.run(set_cordons(target, selection, cordoned=cordoned, dry_run=dry_run))


async def set_cordons(target: Target, selection: Selection, *, cordoned: bool, dry_run: bool) -> list[str]:
    """Returns the ids of the cards. It leaves the node's other cordons as they are, even if they change meanwhile."""
    if selection.every_card == any(map(comma_list, selection.cards)):
        raise ConfigError("name cards by index or id, as `hami top -o wide` lists them, or else give --all")
    path = path_of("nodes", name=selection.node_name)
    async with api_server(target) as api:
        for tries_left in reversed(range(_MAX_TRIES)):
            if (node := await api.get(path, Node)) is None:
                raise ConfigError(f"there is no node {selection.node_name}")
            before = comma_list(node.metadata.annotations.get(CORDON, ""))
            chosen = _choose(node, selection, () if cordoned else before)
            after = [*before, *(card for card in chosen if card not in before)]
            after = after if cordoned else [card for card in before if card not in chosen]
            try:
                if after != before:
                    url = f"{path}?dryRun=All" if dry_run else path
                    await api.annotate(
                        url, {CORDON: ",".join(after) or None}, resourceVersion=node.metadata.resource_version
                    )
                break
            except ApiError as error:
                if error.status != 409 or not tries_left:
                    raise
    for card_id, index in chosen.items():
        done = f"{'already ' * ((card_id in before) == cordoned)}{'cordoned' if cordoned else 'uncordoned'}"
        card = card_id if index is None else f"{index} ({card_id})"
        print(printable(f"node/{selection.node_name} card {card} {done}{' (dry run)' * dry_run}"), flush=True)
    return list(chosen)


def _choose(node: Node, selection: Selection, also_known: Sequence[str]) -> dict[str, int | None]:
    """Returns each card's index by its id. The ids in `also_known` may be of cards that have been taken out."""
    cards, faults = dict[str, int | None](), []
    for vendor in load_vendors(selection.device_config_file):
        try:
            cards |= {} if vendor.is_remote else {card.id: card.index for card in vendor.inventory(node)}
        except WireError as error:
            faults.append(f"its {vendor.word} inventory is unreadable: {error}")
    known = cards | {card_id: None for card_id in also_known if card_id not in cards}
    if not known:
        why = "; ".join(faults) or "if its vendor's resources have other names, give --device-config-file"
        raise ConfigError(printable(f"node {node.key} lists no cards: {why}"))
    if selection.every_card:
        return known
    chosen = {}
    for name in (name for argument in selection.cards for name in comma_list(argument)):
        matching = [name] if name in known else [card_id for card_id, index in cards.items() if str(index) == name]
        if len(matching) > 1:
            raise ConfigError(printable(f"on {node.key}, {listed(matching)} have the index {name}; name one by its id"))
        if not matching:
            has = listed([f"{index} ({card_id})" for card_id, index in cards.items()]) or "none"
            raise ConfigError(printable(f"node {node.key} has no card {name!r}; it has {has}"))
        chosen[matching[0]] = known[matching[0]]
    return chosen
