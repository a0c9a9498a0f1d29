"""Once all is quiet: each replica's books against a rebuild from the API server's pods."""

import re
from collections import defaultdict

from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto.insight_pb2_grpc import InsightStub
from hami_sdk.service import rpc
from tests.soak.fleet import QUOTAS, key_of
from tests.soak.judge import total
from tests.soak.record import node_of
from tests.support import checker

_OWN_BOOKS = pb.Inquiry(local=True)


async def discrepancies(cluster, deployment, record, judge):
    pods = (await cluster.read("/api/v1/pods"))["items"]
    if changing := _changing(pods, record):
        return changing
    found, open_nodes = [], [name for name in deployment.hosts if name not in deployment.real_nodes]
    open_nodes += [name for name, node in deployment.real_nodes.items() if await node.is_open()]
    for name, address in deployment.filters.items():
        async with rpc.connect(address) as channel:
            cards = await InsightStub(channel).ListCards(pb.CardsRequest(inquiry=_OWN_BOOKS))
            quotas = await InsightStub(channel).ListQuotas(pb.ListRequest(inquiry=_OWN_BOOKS))
        metrics = await deployment.services[name].metrics()
        wrong = [
            *wrong_cards(
                cards, judge.holders(), [card for node in open_nodes for card in deployment.hosts[node].cards]
            ),
            *_wrong_quotas(quotas, judge),
            *_leftovers(metrics, pods),
        ]
        found += [f"{name}: {each}" for each in wrong]
    found += judge.unsettled(open_nodes)
    found += [f"{key_of(p)} is bound but not started" for p in pods if node_of(p) and p["status"]["phase"] == "Pending"]
    return found + _changing(pods, record)


def _changing(pods, record):
    def versions(pods):
        return {(key_of(pod), pod["metadata"]["resourceVersion"]) for pod in pods}

    return [f"{key} is changing" for key in dict(versions(pods) ^ versions(record.pods.values()))]


def wrong_cards(page, pods, card_ids):
    rebuilt = defaultdict(dict)
    for pod in checker.holding(pods):
        for card, peak in checker.peaks(pod).items():
            rebuilt[card][key_of(pod)] = peak
    listed = {card.id: card for node in page.nodes for card in node.cards}
    yield from (f"it does not know {card}" for card in card_ids if card not in listed)
    for card in listed.values():
        booked = (card.booked_slots, card.booked_memory, card.booked_cores)
        tenants = sorted((each.namespace, each.name, each.memory, each.cores) for each in card.tenants)
        expected = sorted((*key, peak.memory, peak.cores) for key, peak in rebuilt[card.id].items())
        if (booked, tenants) != (total(rebuilt[card.id].values()), expected):
            yield f"{card.id} is booked {booked} for {tenants}, and its pods are {expected}"


def _wrong_quotas(listing, judge):
    booked = {(space.name, b.vendor): (b.memory, b.cores) for space in listing.namespaces for b in space.booked}
    for scope in QUOTAS:
        if (charged := booked.get(scope, (0, 0))) != (used := judge.in_use(*scope)[1:]):
            yield f"the quota {scope} is charged {charged}, and its pods use {used}"


def _leftovers(metrics, pods):
    most = {"hami_reservations": 0, "hami_waiting_pods": sum(not node_of(pod) for pod in pods)}
    for gauge, bound in most.items():
        if (value := float(re.search(rf"^{gauge} (\S+)", metrics, re.MULTILINE)[1])) > bound:
            yield f"{gauge} is {value:g}, and should be at most {bound}"
