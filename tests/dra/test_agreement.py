"""On empty nodes, our allocator and kube-scheduler's own accept the same claims, for seeded random cards and claims.

Each claim is tried on one node. Its shares are small, since 1.34.3 gives up on a node whose first card is full.
"""

import asyncio
import random

import msgspec

from hami_cli.manifests.claims import FileClaims
from hami_lab import claims
from hami_lab.claims import DRIVER, WITH_CAPACITY, exactly
from hami_lab.cluster import open_cluster
from hami_lab.manifests import why_waiting
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.steps import finish
from hami_sdk.vendors.simulated_slices import slices_of
from hami_sdk.wire.claims import FIRST_CLAIM_POSITION
from tests.dra import lab
from tests.faults.actors import VENDORS
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

CASES = 150
MODELS = {"NVIDIA A100-SXM4-40GB": 40960, "NVIDIA H100 80GB HBM3": 81920, "NVIDIA-Tesla T4": 16384}
OWN, CAPACITY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'
TERMS = [
    f'{OWN}.productName == "Tesla T4"',
    f'{OWN}.productName.lowerAscii().matches("^nvidia [ah]100")',
    f'{OWN}.architecture in ["Hopper", "Turing"]',
    f"{OWN}.minor % 2 == 0",
    f'{OWN}["numaNode"] > 0',
    f'{OWN}.cudaComputeCapability.isGreaterThan(semver("7.5.0"))',
    f'{OWN}.cudaComputeCapability == semver("9.0.0")',
    f'{OWN}.driverVersion.compareTo(semver("580.95.5-rc.1")) > 0',
    f"{OWN}.cudaComputeCapability.major() == 8",
    f'{CAPACITY}.memory.compareTo(quantity("40Gi")) >= 0',
    f'{CAPACITY}.memory == quantity("16384Mi")',
    f'{CAPACITY}.memory.sub(quantity("1Gi")).isLessThan(quantity("42G"))',
    f"{CAPACITY}.cores.asInteger() == 100",
    f'cel.bind(card, {OWN}, card.type == "hami-gpu" && card.minor < 2)',
    f'{OWN}.?rack.orValue("none") == "none"',
    f"has({OWN}.rack)",
    '"model" in device.attributes["other.example.com"]',
    '"other.example.com" in device.attributes',
    'device.attributes["resource.kubernetes.io"].pcieRoot.endsWith(":01")',
    f'["T4", "H100"].exists(chip, {OWN}.productName.contains(chip))',
    f'{OWN}.exists(name, name == "brand")',
]
ATTRIBUTES = [
    *(f"{DRIVER}/{name}" for name in ("productName", "numaNode", "uuid", "rack")),
    "resource.kubernetes.io/pcieRoot",
]


def random_node(rng, name):
    node = nvidia_json(name, rng.randint(1, 4))
    key = "hami.io/node-nvidia-register"
    cards = msgspec.json.decode(node["metadata"]["annotations"][key])
    for card in cards:
        model = rng.choice(list(MODELS))
        card |= {"type": model, "devmem": MODELS[model], "numa": rng.randint(0, 1)}
    node["metadata"]["annotations"][key] = msgspec.json.encode(cards).decode()
    node["metadata"]["labels"] = {"kubernetes.io/hostname": name}
    return node


def random_selector(rng):
    first, second = rng.sample(TERMS, 2)
    return rng.choice([first, first, f"!({first})", f"{first} || {second}", f"{first} && !({second})"])


def random_claim(rng, name):
    def request(count):
        return exactly("1Gi", 1, *(random_selector(rng) for _ in range(rng.choice([0, 1, 1]))), count=count)

    counts = [rng.choice([1, 1, 2]) for _ in range(rng.choice([1, 2, 2, 3]))]
    requests = [[request(count), request(1)] if rng.random() < 0.25 else request(count) for count in counts]
    # The built-in allocator would give one card twice to a request for two. Ours never does.
    constraints = [
        {"requests": [f"r{n}"], "distinctAttribute": f"{DRIVER}/uuid"} for n, c in enumerate(counts) if c > 1
    ]
    for _ in range(rng.choice([0, 1, 1, 2])):
        named = rng.sample([f"r{number}" for number in range(len(counts))], rng.randint(0, len(counts)))
        constraints.append({"requests": named, "matchAttribute": rng.choice(ATTRIBUTES)})
    return claims.claim(name, *requests, constraints=constraints)


def our_choice(node, claim, pod):
    """Returns the alternative that each request gets, or None if the claim does not fit."""
    typed, ledger = msgspec.convert(node, Node), Ledger(VENDORS)
    ledger.put_node(typed)
    ours = msgspec.convert(pod, Pod)
    ours.spec.resource_claims[0].inline = claim
    pod_request = VENDORS.with_claims(FileClaims(VENDORS, [typed])).read_pod_request(ours)
    placement = finish(Placer(ledger).place(pod_request, [typed.key])).placement
    return placement and sorted({divmod(each.position - FIRST_CLAIM_POSITION, 8) for each in placement.allocations})


def repeats_a_card(allocation):
    """After it has backtracked, 1.34.3 forgets a distinctAttribute, and may give a request the same card twice."""
    given = [(each["request"], each["device"]) for each in allocation["devices"]["results"]] if allocation else []
    return len(set(given)) < len(given)


async def test_the_same_claims_fit_and_a_single_request_gets_the_same_alternative():
    rng, cases = random.Random(24), {}
    for name in (f"case-{number}" for number in range(CASES)):
        claim = random_claim(rng, name)
        pod = claims.pod_with(name, claim, nodeSelector={"kubernetes.io/hostname": name})
        cases[name] = random_node(rng, name), claim, pod

    async with open_cluster(WITH_CAPACITY) as cluster:

        async def create(node, claim, pod):
            await lab.create_all(
                cluster, as_manifest(node), *slices_of(msgspec.convert(node, Node), VENDORS), claim, pod
            )

        async def all_decided():
            pods = await cluster.pods()
            return pods if all(pod["spec"].get("nodeName") or why_waiting(pod) for pod in pods.values()) else None

        await cluster.create(claims.device_class())
        await asyncio.gather(*(create(*case) for case in cases.values()))
        await cluster.start_scheduler()
        pods = await cluster.until("kube-scheduler to judge every pod", all_decided, 200)
        allocations = {name: await lab.allocation(cluster, name) for name in cases}

    ours = {name: our_choice(*case) for name, case in cases.items()}
    disagreements = {
        name: (cases[name][1]["spec"], ours[name], allocations[name] or why_waiting(pods[name]))
        for name in cases
        if bool(ours[name]) != bool(allocations[name]) and not repeats_a_card(allocations[name])
    }
    assert not disagreements, msgspec.json.encode(disagreements)
    assert CASES / 5 < sum(map(bool, ours.values())) < CASES * 4 / 5
    # With several requests, the two may search in another order.
    for name in (name for name in cases if ours[name] and len(ours[name]) == 1):
        [(_, rank)] = ours[name]
        assert allocations[name]["devices"]["results"][0]["request"] in ("r0", f"r0/a{rank}")
