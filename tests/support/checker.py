"""Judges whether grants overbook a card or a quota. It reads annotations with none of the engine's code."""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from hami_sdk.model.quantity import parse_quantity

GANG, GANG_SIZE = "scheduling.x-k8s.io/pod-group", "hami.io/pod-group-size"
_GRANT_KEY = re.compile(r"hami\.io/.*-allocated")


class Limit(NamedTuple):
    slots: int
    memory: int
    cores: int


class Use(NamedTuple):
    card: str
    word: str
    memory: int
    cores: int
    slots: int
    places: frozenset  # Neuron cores or MIG slices


def _uses(pod):
    """For each container: whether it is a plain init container, whether it is an app container, and its shares."""
    annotations, spec = pod["metadata"].get("annotations", {}), pod["spec"]
    inits = spec.get("initContainers", [])
    instances = {
        (e["containerIndex"], e["deviceIndex"]): e["placement"]
        for e in json.loads(annotations.get("hami.io/vgpu-mig-allocations") or "[]")
    }
    slices = json.loads(annotations.get("assigned-containers") or "{}")
    for position, container in enumerate([*inits, *spec["containers"]]):
        uses = []
        for text in (value for key, value in annotations.items() if _GRANT_KEY.fullmatch(key) and value):
            for index, share in enumerate(filter(None, text.split(";")[position].split(":"))):
                card, word, memory, cores = share.split(",")
                memory, cores, places = int(memory), int(cores), frozenset()
                if word == "AWSNeuron":
                    places = frozenset(bit for bit in range(8) if cores >> bit & 1)
                    cores = len(places)
                elif place := instances.get((position, index)):
                    places = frozenset(range(place["start"], place["start"] + place["size"]))
                slots = (
                    slices.get(container["name"], {}).get("request", 1) if memory or cores or word != "RemoteGPU" else 0
                )
                uses.append(Use(card.rpartition("/")[2], word, memory, cores, slots, places))
        yield position < len(inits) and container.get("restartPolicy") != "Always", position >= len(inits), uses


def _moments(pod):
    """Each set of shares that can be in use at one time."""
    containers = list(_uses(pod))
    sidecars = [use for is_init, is_app, uses in containers if not is_init and not is_app for use in uses]
    apps = [use for _, is_app, uses in containers if is_app for use in uses]
    return [sidecars + uses for is_init, _, uses in containers if is_init] + [sidecars + apps]


def holding(pods):
    return [
        p for p in pods if p["spec"].get("nodeName") and p.get("status", {}).get("phase") not in ("Succeeded", "Failed")
    ]


def peaks(pod):
    """For each card, the most slots, memory and cores that the pod uses there at one time."""
    most = defaultdict(lambda: Limit(0, 0, 0))
    for moment in _moments(pod):
        for card in {use.card for use in moment}:
            total = (sum(getattr(use, field) for use in moment if use.card == card) for field in Limit._fields)
            most[card] = Limit(*map(max, most[card], total))
    return most


def cards_counted(cards, pod):
    """What the pod counts against its queue: on each card, the larger of its parts of the memory and the cores."""
    parts = ((peak.memory / cards[card].memory, peak.cores / cards[card].cores) for card, peak in peaks(pod).items())
    return sum(map(max, parts))


def card_violations(cards, pods):
    """`cards` maps ids to their Limit. `pods` are JSON."""
    found, totals, pods_on_card, owners, exclusive = [], defaultdict(Counter), Counter(), {}, set()
    placed_by_position = set()
    for pod in holding(pods):
        name = pod["metadata"]["name"]
        for card, peak in peaks(pod).items():
            totals[card].update(peak._asdict())
            pods_on_card[card] += 1
        for moment in _moments(pod):
            places = [(use.card, place) for use in moment for place in use.places]
            if len(places) > len(set(places)) or any(owners.setdefault(place, name) != name for place in places):
                found.append(f"{name} overlaps another share")
            placed_by_position |= {use.card for use in moment if use.places}
            exclusive |= {use.card for use in moment if use.cores == 100 and use.word != "AMD"}
    for card, total in totals.items():
        # MIG profiles round their cores up, so there the places decide.
        fields = Limit._fields[:2] if card in placed_by_position else Limit._fields
        found += [
            f"{card} has {total[f]} {f} of {getattr(cards[card], f)}"
            for f in fields
            if total[f] > getattr(cards[card], f)
        ]
    online = {
        card
        for p in holding(pods)
        if p["metadata"].get("annotations", {}).get("metax-tech.com/sgpu-app-class") == "online"
        for card in peaks(p)
    }
    return found + [
        f"{card} is shared though a pod has all its cores" for card in exclusive - online if pods_on_card[card] > 1
    ]


def memory_in_use(pods, namespace):
    own = (pod for pod in holding(pods) if pod["metadata"]["namespace"] == namespace)
    return sum(peak.memory for pod in own for peak in peaks(pod).values())


def _asked(container):
    limits = container["resources"]["limits"]
    return tuple(int(limits.get(f"nvidia.com/{name}", 0)) for name in ("gpu", "gpumem", "gpucores"))


def wrong_grants(pod, shares=None):
    """For a bound pod: the containers that did not get exactly their (count, memory, cores), on its node.

    Without `shares`, it is an NVIDIA pod that states its amounts.
    """
    found, containers = [], pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    for container, asked, (_, _, uses) in zip(containers, shares or map(_asked, containers), _uses(pod), strict=True):
        count, memory, cores = asked
        own = {
            u.card
            for u in uses
            if (u.memory, u.cores) == (memory, cores) and u.card.startswith(pod["spec"]["nodeName"])
        }
        if len(own) != count or len(uses) != count:
            found.append(f"{container['name']} asked for {count} x ({memory}, {cores}) and got {uses}")
    return found


def have_room(cards, pods, shares):
    """True if these shares fit in whatever order they are tried: enough of the cards have room for all at once."""
    used = defaultdict(lambda: Limit(0, 0, 0))
    for card, peak in (entry for pod in holding(pods) for entry in peaks(pod).items()):
        used[card] = Limit(*map(sum, zip(used[card], peak, strict=True)))
    counts, memories, cores = zip(*shares, strict=True)
    need = Limit(len(shares), sum(memories), sum(cores))
    roomy = [c for c in cards if all(u + n <= x for u, n, x in zip(used[c], need, cards[c], strict=True))]
    return len(roomy) >= max(counts)


def claims_of(pod, claims):
    """Returns those of the pod's claims that exist. The keys of `claims` are the namespace and the name."""
    entries = [*pod["spec"].get("resourceClaims", ()), *pod.get("status", {}).get("resourceClaimStatuses", ())]
    keys = [(pod["metadata"]["namespace"], entry.get("resourceClaimName")) for entry in entries]
    return [claims[key] for key in keys if key in claims]


def _results(claim):
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def as_pods(claims, card_id="{}-{}".format):
    """Returns, for each allocated claim, a bound pod with its shares. It reads Kubernetes' fields, not our grant."""
    pods = []
    for claim in filter(_results, claims):
        shares = ""
        for result in _results(claim):
            card, consumed = (
                card_id(result["pool"], int(result["device"].rpartition("-")[2])),
                result["consumedCapacity"],
            )
            shares += f"{card},NVIDIA,{parse_quantity(consumed['memory']) // 2**20},{consumed['cores']}:"
        annotations = {"hami.io/vgpu-devices-allocated": f"{shares};"}
        metadata = claim["metadata"] | {"annotations": annotations, "labels": {}}
        pods.append({"metadata": metadata, "spec": {"nodeName": result["pool"], "containers": [{"name": "claim"}]}})
    return pods


def pods_without_their_claims(pods, claims):
    found = []
    for pod in holding(pods):
        nodes = [{result["pool"] for result in _results(claim)} for claim in claims_of(pod, claims)]
        if nodes != [{pod["spec"]["nodeName"]}] * len(pod["spec"].get("resourceClaims", ())):
            found.append(f"{pod['metadata']['name']} is on {pod['spec']['nodeName']}, and its claims are on {nodes}")
    return found


def leaked_claims(pods, claims):
    in_use = {claim["metadata"]["uid"] for pod in holding(pods) for claim in claims_of(pod, claims)}
    leaked = (claim["metadata"] for claim in claims.values() if _results(claim))
    return [
        f"claim {each['name']} is allocated, and no pod runs with it" for each in leaked if each["uid"] not in in_use
    ]
