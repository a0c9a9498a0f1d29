"""For every backend: a node of its cards as its own plugin would publish them, and requests for them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.sections import RemoteSection
from hami_sdk.vendors.registry import Vendors
from tests.support.builders import inventory, node_json, nvidia_json

CONFIG = replace(DEFAULT_CONFIG, remotegpu=RemoteSection(lib_image="limiter:1"))
VENDORS = Vendors(CONFIG, ascend=True, iluvatar=True)


@dataclass
class Backend:
    word: str
    node: Callable[..., dict]  # (name, cards, healthy=True) -> manifest
    memories: tuple = ()  # valid values, smallest first
    cores: tuple = ()
    counts: tuple = (1, 1, 1, 2, 4)
    annotations: tuple = ({},)  # what a pod of this vendor may carry
    reports_health: bool = True
    vendor: object = field(init=False)

    def __post_init__(self):
        self.vendor = VENDORS.by_word[self.word]

    def limits(self, count=1, memory=None, cores=None):
        vendor = self.vendor
        amounts = {vendor.count.name: count, vendor.memory.name: memory, vendor.cores.name: cores}
        return {name: value for name, value in amounts.items() if value is not None}

    def smallest(self):
        return self.limits(1, *(values[0] if values else None for values in (self.memories, self.cores)))

    def random_limits(self, rng):
        amounts = (rng.choice([*values, None]) for values in (self.memories, self.cores))
        return self.limits(rng.choice(self.counts), *amounts)


def _listed(word, encode, annotations=None, own=lambda i: {}, **common):
    vendor = VENDORS.by_word[word]

    def node(name, cards, healthy=True):
        records = inventory(name, [own(i) for i in range(cards)], **{"type": word, "health": healthy, **common})
        return node_json(name, {vendor.count.name: 100}, {vendor.inventory_key: encode(records), **(annotations or {})})

    return node


def _as_text(records):
    return "".join(
        f"{r['id']},{r['count']},{r['devmem']},100,{r['type']},0,{json.dumps(r['health'])},{r['index']},hami:"
        for r in records
    )


def _as_sgpu(records):
    common = {"model": "MXC500", "totalDevCount": 16, "totalCompute": 100, "totalVRam": 65536}
    return json.dumps(
        [{"uuid": r["id"], "healthy": r["health"], "linkZone": 1 + r["index"] // 4, **common} for r in records]
    )


def _as_drs(records):
    devices = [{"index": str(r["index"]), "minor": str(r["index"] + 10), "capacity": 6} for r in records]
    return json.dumps({"devices": devices, "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}})


def _by_capacity(word, per_card, labels=None, annotations=None, **more):
    def node(name, cards, healthy=True):
        return node_json(name, {key: each * cards for key, each in per_card.items()}, annotations, labels)

    return Backend(word, node, reports_health=False, **more)


def _ascend(chip):
    node = _listed(
        chip.common_word,
        json.dumps,
        {"hami-vnpu-core": "true", "hami.io/enpu": "true"},
        lambda i: {"custominfo": {"NetworkID": i // 4}},
        count=4,
        devmem=chip.memory_allocatable,
        devcore=chip.ai_core,
    )
    modes = ({}, {"huawei.com/vnpu-mode": "hami-core"})
    modes += tuple({"huawei.com/vnpu-mode": "enpu", "huawei.com/enpu-policy": policy} for policy in ("1", "elastic"))
    if not chip.resource_memory_name:
        return Backend(chip.common_word, node)
    return Backend(chip.common_word, node, (2000, 8000, chip.memory_capacity), (0, 0, 30, 100), annotations=modes)


def _server(name, cards, healthy=True):
    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "InternalIP", "address": "192.0.2.5"}],
    }
    return nvidia_json(name, cards, labels={"hami.io/lupine-server": ""}, status=status, health=healthy)


def _nvidia(name, cards, healthy=True):
    return nvidia_json(name, [{"numa": 2 * i // cards} for i in range(cards)], health=healthy)


_PERCENTS = (10, 0, 30, 100)
_SGPU_PODS = (
    {},
    {"metax-tech.com/sgpu-qos-policy": "fixed-share"},
    {"metax-tech.com/sgpu-app-class": "online"},
    {"metax-tech.com/sgpu-app-class": "offline"},
    {"metax-tech.com/sgpu-topology-aware": "true"},
)


def amd_hive(i):
    """Cards 0 to 3 are linked with each other, and so are 4 to 7. Each NUMA node has three cards."""
    peers = [f"0000:{other:02x}:00.0" for other in range(i // 4 * 4, i // 4 * 4 + 4) if other != i]
    return {"numa": i // 3, "custominfo": {"pciBDF": f"0000:{i:02x}:00.0", "xgmiPeers": peers}}


def _die(i):
    return {"custominfo": {"DeviceStrategy": "die", "AIC": str(i // 2)}}


_ALL = [
    Backend("NVIDIA", _nvidia, (3000, 12000, 30000), _PERCENTS, annotations=({}, {"nvidia.com/numa-bind": "true"})),
    Backend(
        "AMD",
        _listed("AMD", json.dumps, own=amd_hive, count=10, devmem=65536, devcore=304),
        (3000, 40000),
        (10, 25, 100),
        annotations=({}, {"amd.com/numa-bind": "true"}, {"amd.com/link-bind": "true"}),
    ),
    Backend("Biren", _listed("Biren", json.dumps, count=2, devmem=65024)),
    Backend("Vastai", _listed("Vastai", json.dumps, own=_die, count=2)),
    Backend("DCU", _listed("DCU", _as_text, count=4, devmem=65520), (2000, 40000), _PERCENTS),
    Backend("HCU", _listed("HCU", _as_text, count=4, devmem=65520), (2000, 40000), _PERCENTS),
    Backend("XPU", _listed("XPU", json.dumps, count=4, devmem=98304, devcore=100), (1000, 30000, 98304)),
    Backend("Metax-SGPU", _listed("Metax-SGPU", _as_sgpu), (4, 16, 40), _PERCENTS, annotations=_SGPU_PODS),
    Backend("Enflame", _listed("Enflame", _as_drs), (6, 20480), (10, 60), (1, 3, 6), reports_health=False),
    Backend("RemoteGPU", _server, (2000, 30000)),
    _by_capacity("GCU", {"enflame.com/gcu": 1}),
    _by_capacity("kunlun", {"kunlunxin.com/xpu": 1}),
    _by_capacity(
        "Metax-GPU", {"metax-tech.com/gpu": 1}, annotations={"metax-tech.com/gpu.topology.losses": '{"1":100,"2":200}'}
    ),
    _by_capacity(
        "AWSNeuron",
        {"aws.amazon.com/neuron": 1, "aws.amazon.com/neuroncore": 4},
        {"node.kubernetes.io/instance-type": "inf1.6xlarge"},
        cores=(1, 2, 3, 6),
        counts=(None, None, 1, 2),
    ),
    _by_capacity(
        "MLU",
        {"cambricon.com/mlu.smlu.vcore": 100, "cambricon.com/mlu.smlu.vmemory": 96},
        memories=(8, 40),
        cores=_PERCENTS,
    ),
    _by_capacity(
        "Mthreads",
        {"mthreads.com/vgpu": 10, "mthreads.com/sgpu-core": 16, "mthreads.com/sgpu-memory": 96},
        memories=(8, 32),
        cores=(2, 8, 16),
    ),
    *map(_ascend, CONFIG.vnpus.configs),
    *(
        Backend(chip.common_word, _listed(chip.common_word, _as_text, count=10, devmem=32768), (16, 64), _PERCENTS)
        for chip in CONFIG.iluvatars
    ),
]
BACKENDS = {backend.word: backend for backend in _ALL}
