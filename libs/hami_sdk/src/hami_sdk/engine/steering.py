"""Keeps pods without devices from using up the CPU and memory that free cards need."""

from collections.abc import Sequence

import numpy as np

from hami_sdk.engine.constraints.preferences import preference_scores
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.placement import Placer
from hami_sdk.model.constraints import Constraints
from hami_sdk.vendors.pod_request import PodRequest


def steer(
    placer: Placer,
    uid: str,
    pod_request: PodRequest,
    nodes: Sequence[str],
    constraints: Constraints,
) -> Sequence[str]:
    """Returns the nodes where an unbound pod without devices does the least harm, for kube-scheduler to choose from.

    If that is one node with cards, the pod's CPU and memory are booked there, so that the next pod sees them taken.
    """
    ledger, workload = placer.ledger, placer.workload
    if uid in ledger.charges:  # Its spec has changed since it got a reservation, which must stand.
        return nodes
    ledger.release(uid)
    if workload is None or not (workload.distribution and nodes):
        return nodes
    rows = ledger.rows(nodes)
    has_cards = np.zeros(len(ledger.by_row), bool)
    for table in ledger.tables.values():
        has_cards |= table.listed.any(axis=0)
    is_harmless = ~has_cards[rows]
    if (scores := preference_scores(ledger, constraints, rows)) is not None:
        is_harmless &= scores == scores.max()
    if is_harmless.any():
        return [nodes[i] for i in np.flatnonzero(is_harmless).tolist()]
    if (placement := placer.start_cycle(pod_request, nodes).best(constraints)) is None:
        return nodes
    ledger.book(uid, Booking(placement.node, pod_request.host, info=constraints.info))
    return [placement.node]
