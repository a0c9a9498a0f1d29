"""The demo's nodes and pods, what should become of each pod, and whether it did."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hami_lab import claims, manifests
from hami_lab.manifests import Json, Limits, nvidia
from hami_sdk.wire.inventory import CardRecord, encode_json, encode_text_inventory
from hami_sdk.wire.slots import Share

State = Literal["runs", "waits", "refused", "failed"]
GPU_NODE, GPU_MEMORY = "nvidia-node", 40960


def other_vendors_nodes() -> Iterator[Json]:
    """Each as its vendor's own device plugin would describe it."""
    ascend = CardRecord("npu-0", slots=4, memory=65536, cores=20, model="Ascend910B3", healthy=True)
    amd = CardRecord("amd-0", slots=10, memory=196608, cores=304, model="AMD Instinct MI300X", healthy=True)
    hygon = CardRecord("DCU-0", slots=4, memory=65520, cores=100, model="DCU-K100_AI", healthy=True, mode="hami")
    for name, resource, card, key, inventory in [
        ("ascend-node", "huawei.com/Ascend910B3", ascend, "hami.io/node-register-Ascend910B3", encode_json([ascend])),
        ("amd-node", "amd.com/gpu", amd, "hami.io/node-amd-register", encode_json([amd])),
        ("hygon-node", "hygon.com/dcunum", hygon, "hami.io/node-dcu-register", encode_text_inventory([hygon])),
    ]:
        yield manifests.node(name, {resource: card.slots}, annotations={key: inventory})


class Case(NamedTuple):
    """A pod of the demo, and what should happen to it."""

    pod: str
    limits: Limits
    should: State = "runs"
    node: str = GPU_NODE
    shares: Sequence[tuple[int, int]] = ()  # MiB and cores, on each of its cards
    because: str = ""  # part of the reason that it should be given
    uses: str = ""  # what it really uses of each of its simulated cards
    by_claim: bool = False  # If DRA is on, it asks for its share through a ResourceClaim.

    def manifests(self, *, with_claims: bool) -> list[Json]:
        if not (self.by_claim and with_claims):
            return [manifests.pod(self.pod, self.limits, annotations=self.annotations)]
        [(memory, cores)] = self.shares
        claim = claims.claim(self.pod, claims.exactly(f"{memory}Mi", cores))
        return [claim, claims.pod_with(self.pod, claim, annotations=self.annotations)]

    @property
    def annotations(self) -> dict[str, str]:
        return {"hami.io/simulate-usage": self.uses} if self.uses else {}


def _ascend(memory: int) -> Limits:
    return {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": memory}


_AMD = {"amd.com/gpu": 1, "amd.com/gpumem": 49152, "amd.com/gpucores": 25}
_HYGON = {"hygon.com/dcunum": 1, "hygon.com/dcumem": 20000, "hygon.com/dcucores": 30}
CASES = [
    Case("whole-card", nvidia(1), shares=[(GPU_MEMORY, 100)], uses="memory=9000,busy=12"),
    Case("training", nvidia(2, percent=60, cores=50), shares=[(24576, 50)] * 2, uses="memory=23000,busy=48"),
    Case("chat", nvidia(1, memory=20000, cores=40), shares=[(20000, 40)], uses="memory=18500,busy=25"),
    Case("notebook", nvidia(1, memory=8000, cores=20), shares=[(8000, 20)], uses="memory=1200,busy=0"),
    Case("speech", nvidia(1, memory=6000, cores=20), shares=[(6000, 20)], uses="memory=4100,busy=9", by_claim=True),
    Case("embed", nvidia(1, memory=3000, cores=10), shares=[(3000, 10)], uses="memory=2200,busy=6"),
    Case("vision", _ascend(32768), node="ascend-node", shares=[(32768, 0)]),
    Case("ocr", _ascend(10000), node="ascend-node", shares=[(16384, 0)]),  # rounded up to one of Ascend's templates
    Case("rerank", _AMD, node="amd-node", shares=[(49152, 76)]),  # a quarter of 304 compute units
    Case("forecast", _HYGON, node="hygon-node", shares=[(20000, 30)]),
    Case("too-big", nvidia(1, memory=32000), "waits", because="CardInsufficientMemory"),
    Case("wrong-unit", nvidia(1, memory="16Gi"), "refused", because="ErrInvalidDeviceRequest"),
]


@dataclass(frozen=True)
class Outcome:
    """What did happen to a pod."""

    pod: str
    limits: Limits
    state: State
    why: str = ""
    remedy: str = ""
    node: str = ""
    shares: Sequence[Share] = ()  # as the scheduler granted them
    handed: Mapping[str, str] = field(default_factory=dict)  # the container's variables, on the NVIDIA node
    by_claim: bool = False


def fault(case: Case, outcome: Outcome) -> str:
    """How the outcome differs from what the pod should have got. Empty if it does not."""
    if outcome.state != case.should or case.because not in outcome.why:
        return f"expected: it {'is ' * (case.should == 'refused')}{case.should} {case.because}".strip()
    if case.should != "runs":
        return ""
    cards = [share.card for share in outcome.shares]
    granted = [(share.memory, share.cores) for share in outcome.shares]
    if (outcome.node, granted, len(set(cards))) != (case.node, list(case.shares), len(case.shares)):
        return f"expected (MiB, cores) of {list(case.shares)}, on separate cards of {case.node}"
    if case.node != GPU_NODE:
        return ""
    due = {f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{memory}m" for index, (memory, _) in enumerate(case.shares)}
    due |= {"CUDA_DEVICE_SM_LIMIT": str(case.shares[0][1]), "NVIDIA_VISIBLE_DEVICES": ",".join(cards)}
    wrong = [f"{name}={value}" for name, value in due.items() if outcome.handed.get(name) != value]
    return f"expected {' '.join(wrong)}" if wrong else ""


class Tenancy(NamedTuple):
    """One card, and the pods that have shares of it."""

    node: str
    card: CardRecord
    tenants: list[tuple[str, Share]]

    @property
    def memory(self) -> int:
        return sum(share.memory for _, share in self.tenants)

    @property
    def overbooked(self) -> bool:
        return self.memory > self.card.memory or sum(share.cores for _, share in self.tenants) > self.card.cores


def tenancies(cards: Mapping[str, Sequence[CardRecord]], outcomes: Sequence[Outcome]) -> list[Tenancy]:
    return [
        Tenancy(node, card, [(each.pod, share) for each in outcomes for share in each.shares if share.card == card.id])
        for node, records in cards.items()
        for card in records
    ]
