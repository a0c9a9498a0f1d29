"""The soak's cards and what pods ask of them. Every figure is stated here, so the judge asks the engine nothing."""

import json
from typing import NamedTuple

from tests.support.checker import GANG, Limit

ASKED = "soak.hami.io/asked"
LOCK = "hami.io/mutex.lock"
CARDS_ON_A_NODE = 2


class Share(NamedTuple):
    count: int
    memory: int  # on each card, as it must be granted
    cores: int


class Kind(NamedTuple):
    card: Limit
    menu: dict  # from (count, memory, cores) as a pod writes them to the Share that it must get; the smallest first
    crowd: int  # how many pods, placed or not, are kept in the cluster: about as many as its cards take
    nodes: tuple = ("a",)
    locked: bool = True
    card_id: str = "{node}-{index}"
    annotations: dict = {}
    several_containers: bool = False


def _menu(*requests, memory_unit=1, cores=lambda asked: asked):
    return {asked: Share(asked[0], asked[1] * memory_unit, cores(asked[2])) for asked in requests}


def _whole(memory, cores):
    return {(count, None, None): Share(count, memory, cores) for count in (1, 2)}


KINDS = {
    "NVIDIA": Kind(
        Limit(10, 40960, 100),
        _menu((1, 3000, 10), (1, 6000, 30), (1, 12000, 10), (1, 20000, 20), (2, 8000, 20), (1, 30000, 100)),
        crowd=36,
        nodes=("a", "b", "lock-free-a", "lock-free-b"),  # and two with our own agent and plugin
        several_containers=True,
    ),
    "AMD": Kind(
        Limit(10, 65536, 304),
        _menu(
            (1, 3000, 25), (1, 30000, 25), (1, 20000, 50), (2, 16000, 25), cores=lambda percent: 304 * percent // 100
        ),
        crowd=6,
        several_containers=True,
    ),
    "DCU": Kind(
        Limit(4, 65520, 100),
        _menu((1, 2000, 10), (1, 40000, 30), (2, 10000, 30), (1, 8000, 100)),
        crowd=8,
        nodes=("a", "b"),
        several_containers=True,
    ),
    "Ascend910B3": Kind(
        Limit(4, 65536, 100),
        _menu((1, 2000, 30), (1, 30000, 30), (1, 40000, 10)),
        crowd=5,
        annotations={"huawei.com/vnpu-mode": "hami-core"},
    ),
    "MR-V100": Kind(Limit(10, 32768, 100), _menu((1, 16, 30), (1, 64, 10), (1, 64, 50), memory_unit=256), crowd=5),
    "Metax-SGPU": Kind(Limit(16, 65536, 100), _menu((1, 4, 30), (1, 40, 10), (2, 16, 30), memory_unit=1024), crowd=5),
    "Biren": Kind(Limit(2, 65024, 100), _whole(0, 0), crowd=3),
    "Mthreads": Kind(
        Limit(100, 49152, 16),
        _menu((1, 8, 8), (1, 32, 2), (1, 64, 4), memory_unit=512),
        crowd=5,
        locked=False,
        card_id="{node}-mthreads-{index}",
    ),
    "GCU": Kind(Limit(1, 100, 100), _whole(100, 100), crowd=2, locked=False, card_id="{node}-GCU-{index}"),
}
QUOTAS = {("team", "NVIDIA"): {"memory": 70000, "cores": 150}, ("team", "DCU"): {"memory": 60000}}

QUEUE_LIMITS = {("team", "DCU"): 1.0}  # These are cards.
QUEUES = {
    "default": {"namespaces": [], "namespaceSelector": {}, "halfLife": "1m"},
    "team": {"weight": 2, "cards": [{"model": "NVIDIA", "guarantee": 2}, {"model": "DCU", "limit": 1.0}]},
}


class Host(NamedTuple):
    word: str
    cards: dict  # Limit by id
    locked: bool

    @property
    def can_serve_claims(self):
        return self.word == "NVIDIA" and not self.locked


def played_hosts():
    """By name, the nodes that are only objects."""
    hosts = {}
    for word, kind in KINDS.items():
        for name in (f"{word.lower()}-{suffix}" for suffix in kind.nodes):
            cards = {kind.card_id.format(node=name, index=index): kind.card for index in range(CARDS_ON_A_NODE)}
            hosts[name] = Host(word, cards, kind.locked and "lock-free" not in name)
    return hosts


def note_of(word, shares):
    """An annotation that tells the judge what each container must get, init containers first."""
    return {ASKED: json.dumps([word, shares])}


def asked_by(pod):
    word, shares = json.loads(pod["metadata"]["annotations"][ASKED])
    return word, [Share(*share) for share in shares]


def key_of(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def has_claim(pod):
    return bool(pod["spec"].get("resourceClaims"))


def gang_of(pod):
    return pod["metadata"].get("labels", {}).get(GANG)


def holds_lock(pod, node):
    return node["metadata"].get("annotations", {}).get(LOCK, "").endswith(",{},{}".format(*key_of(pod)))
