"""Remote GPUs: a pod on any node uses all the NVIDIA cards of one Lupine server, over the network.

They are booked on the server's own NVIDIA cards, so no card can go to a local and a remote pod at once.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hami_sdk.config.sections import RemoteSection
from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import NO_LOAD, Card, Load
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.columns import Cards, Column, Table, each
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Given, Grant, Origin, Vendor, grant_keys
from hami_sdk.vendors.nvidia.fit import Server
from hami_sdk.vendors.nvidia.vendor import SERVER_LABEL, Nvidia
from hami_sdk.wire.slots import Share

_SELECTOR = "hami.io/remote-server"
_ENDPOINT = "hami.io/lupine-endpoint"
_LIBRARY, _FOLDER = "hami-remote-gpu-lib", "/hami-remote-gpu"


@checks.check(Reason.TYPE_MISMATCH)
def wrong_server(cards: Cards, ask: Ask) -> Column:
    label = ask.amounts.detail
    return each(cards.state, lambda s: not (isinstance(s, Server) and s.address and (not label or label in s.labels)))


@checks.check(Reason.EXCLUSIVE)
def held_by_another_pod(cards: Cards, ask: "RemoteAsk") -> Column:
    return not ask.holds_server and checks.occupied.fails(cards, ask)


@checks.check(Reason.MEMORY)
def too_small(cards: Cards, ask: Ask) -> Column:
    return cards.memory < ask.amounts.memory


class RemoteAsk(Ask):
    """Only the pod's first container is charged for the server. The others get its cards with amounts of 0."""

    def prepare(self) -> None:
        self.order_matters = self.room is not None  # it takes more cards than its count, so a quota can run out
        self._taking = self.amounts.count

    @property
    def holds_server(self) -> bool:
        return self.walk is not None and bool(self.walk.earlier)

    def memory_on(self, cards: Cards) -> Column:
        return 0 if self.holds_server else cards.memory

    def cores_on(self, cards: Cards) -> Column:
        return 0 if self.holds_server else 100

    def shares_on(self, cards: Cards) -> Column:
        return self.amounts.count if self.walk is None else self._taking

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        passing = self.passing(cards, tally)
        if tally[Reason.EXCLUSIVE]:
            return ()
        self._taking = max(len(passing), self.amounts.count)
        return (sorted(passing, key=lambda card: card.index),)

    def load_on(self, card: Card) -> Load:
        return NO_LOAD if self.holds_server else super().load_on(card)

    @property
    def shape(self) -> Hashable:
        return super().shape, self.room


class Remote(Vendor):
    word = "RemoteGPU"
    pooled = True
    lock = ""
    allocated_key, pending_key = grant_keys("remote-gpu")
    more_grant_keys = (_ENDPOINT,)
    checks = (wrong_server, held_by_another_pod, *checks.USABLE, too_small, checks.over_quota)
    ask_type = RemoteAsk

    def __init__(self, config: RemoteSection) -> None:
        self._config = config
        self.count, self.memory = Resource(config.resource_count_name), Resource.memory(config.resource_memory_name)

    @property
    def family(self) -> str:
        return Nvidia.word

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        selector = annotations.get(_SELECTOR, "").strip()
        label = tuple(side.strip() for side in selector.split("=")) if selector else None
        if label and (len(label) != 2 or not label[0] or set(selector) & set(",!()")):
            raise ErrInvalidDeviceRequest(f"annotation {_SELECTOR} is {selector[:80]!r}, which must be one label=value")
        return Amounts(count, self.memory.read(container) or 0, cores=100, detail=label)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if (amounts := self.read_request(container, edit.pod.metadata.annotations)) is None:
            return
        edit.set_env(container, "LUPINE_SERVER", source={"fieldRef": _annotation_reference(_ENDPOINT)})
        if amounts.memory and self._config.lib_image:
            self._preload_limiter(edit, container, amounts.memory)

    def _preload_limiter(self, edit: PodEdit, container: Container, memory: int) -> None:
        library = f"{_FOLDER}/libvgpu.so"
        preload = next((variable for variable in reversed(container.env) if variable.name == "LD_PRELOAD"), None)
        if preload and preload.value_from:
            raise self.memory.invalid(container, "cannot be enforced while LD_PRELOAD is set with valueFrom")
        others = [path for path in preload.value.replace(" ", ":").split(":") if path != library] if preload else []
        mount = {"name": _LIBRARY, "mountPath": _FOLDER}
        copy = ["sh", "-c", f"cp /k8s-vgpu/lib/nvidia/libvgpu.so* {library}"]  # the image's has a version in its name
        edit.add_volume({"name": _LIBRARY, "emptyDir": {}})
        edit.add_first_init_container(
            {"name": _LIBRARY, "image": self._config.lib_image, "command": copy, "volumeMounts": [mount]}
        )
        edit.add_mount(container, mount)
        edit.set_env(container, "LD_PRELOAD", ":".join(filter(None, [library, *others])))
        edit.set_env(container, "CUDA_DEVICE_MEMORY_LIMIT", f"{memory}m")
        edit.set_env(container, "CUDA_DEVICE_MEMORY_SHARED_CACHE", f"{_FOLDER}/{container.name}.cache")

    def servers(self, table: Table) -> NDArray[np.bool_]:
        exported = table.listed & each(table.state, lambda state: isinstance(state, Server))
        return np.asarray(exported.any(axis=0))

    def most_bonus(self, ask: Ask) -> float:
        return -ask.amounts.count

    def bonus(self, ask: Ask, node: NodeBooks, picks: Sequence[Pick]) -> float:
        return -len(picks)  # the smallest server that suffices

    def write_share(self, given: Given) -> Share:
        return Share(f"{given.card.state.name}/{given.card.id}", self.word, given.load.memory, given.load.cores)

    def read_share(self, share: Share, origin: Origin) -> tuple[str, str, Load]:
        server, _, card = share.card.partition("/")
        return server, card, self.load(share.memory, share.cores) if share.cores or share.memory else NO_LOAD

    def outlasts_init(self, load: Load) -> bool:
        return True

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        server: Server = grant.shares[0].card.state
        stated = dict(server.labels)[SERVER_LABEL]
        port = int(stated) if stated.isdecimal() and 0 < int(stated) < 2**16 else self._config.default_port
        yield _ENDPOINT, f"[{server.address}]:{port}" if ":" in server.address else f"{server.address}:{port}"


def _annotation_reference(key: str) -> dict[str, str]:
    return {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{key}']"}  # as the API server would default it
