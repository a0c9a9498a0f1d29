"""The events that tell people what the filter decided, and what it cannot use. The wording is HAMi's."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.engine.placement import SchedulingCycle
from hami_sdk.engine.reasons import Reason, Refusal, nodes_by_refusal
from hami_sdk.explain.quota_report import quota_report
from hami_sdk.explain.unmatched import unmatched_cordon
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.vendors.nvidia.links import LINK_SCORES, decode_links
from hami_sdk.wire import keys

_MAX_NODES_NAMED = 10  # This limit is for one event.


class RefusedOffer:
    """The nodes that were offered for a pod, and why each cannot take it."""

    def __init__(self, names: Sequence[str], refusals: Sequence[Refusal | None]) -> None:
        self.names, self._refusals = names, refusals

    @cached_property
    def failed_nodes(self) -> dict[str, str]:
        """This is for kube-scheduler. Several replies may share it, so nobody may change it."""
        return {name: refusal.text for name, refusal in zip(self.names, self._refusals, strict=True) if refusal}

    @cached_property
    def messages(self) -> list[str]:
        """These are for the pod's events."""
        by_reason: defaultdict[Reason, list[str]] = defaultdict(list)
        for refusal, names in nodes_by_refusal(self.names, self._refusals).items():
            for reason in refusal.reasons:
                by_reason[reason] += names
        messages = []
        for reason, names in sorted(by_reason.items()):
            named = ",".join(heapq.nsmallest(_MAX_NODES_NAMED, names))
            more = ",..." if len(names) > _MAX_NODES_NAMED else ""
            messages.append(f"{len(names)} nodes {reason}({named}{more})")
        return [*messages, f"no available node, {len(self.names)} nodes do not meet"]


class EventRecorder:
    """Posts the filter's events on pods and nodes."""

    def __init__(self, events: Events, cache: ClusterCache) -> None:
        self._events, self._ledger, self._vendors = events, cache.ledger, cache.vendors
        cache.on_quota_spec.append(self._ineffective_quota)
        cache.on_node += self._unreadable_inventory, self._unreadable_link_scores, self._unmatched_cordon
        cache.on_bound.append(self._unreadable_grant)

    def placed(self, pod: Pod, node: str, offered: int, cycle: SchedulingCycle) -> None:
        """The nodes that count as fitting are the cycle's candidates."""
        costs = -cycle.ranks
        among_best = np.flatnonzero(costs <= np.sort(costs)[:_MAX_NODES_NAMED].max(initial=-np.inf))
        best = among_best[np.argsort(costs[among_best], kind="stable")[:_MAX_NODES_NAMED]]
        scores = {self._ledger.by_row[cycle.candidates[i]].name: cycle.scores[i] for i in reversed(best)}
        listed = ",".join(f"{name}:{scores[name]:.2f}" for name in sorted(scores, key=node.__eq__))
        fit = len(cycle.candidates)
        message = f"find fit node({node}), {offered - fit} nodes not fit, {fit} nodes fit({listed})"
        self._events.placed(pod.metadata, "FilteringSucceed", message)

    def unplaced(self, pod: Pod, offer: RefusedOffer) -> None:
        for message in offer.messages:
            self.failed(pod, message)

    def failed(self, pod: Pod, cause: str) -> None:
        if pod.metadata.name and pod.metadata.namespace:
            self._events.warning(pod.metadata, "FilteringFailed", cause)

    def _unreadable_inventory(self, node: Node) -> None:
        for fault in self._ledger.nodes[node.metadata.name].faults.values():
            self._events.warning(node.metadata, "DevicesUnusable", f"no pods are placed there, as {fault}")

    def _unmatched_cordon(self, node: Node) -> None:
        if keys.CORDON in node.metadata.annotations and (warning := unmatched_cordon(node, self._ledger)):
            self._events.warning(node.metadata, "CordonIneffective", warning)

    def _unreadable_link_scores(self, node: Node) -> None:
        try:
            decode_links(node.metadata.annotations.get(LINK_SCORES) or "[]")
        except WireError as error:
            message = f"topology-aware has no effect there, as {LINK_SCORES} is unreadable: {error}"
            self._events.warning(node.metadata, "LinkScoresUnavailable", message)

    def _ineffective_quota(self, quota: ResourceQuota) -> None:
        for line in quota_report(quota, self._ledger.quotas, self._vendors):
            if line.warning:
                self._events.warning(quota.metadata, "QuotaIneffective", f"{line.key} {line.warning}", "ResourceQuota")

    def _unreadable_grant(self, pod: Pod) -> None:
        charge = self._ledger.charges.get(pod.metadata.uid)
        for vendor, cause in charge.unreadable if charge else ():
            message = f"node {pod.spec.node_name} takes no {vendor.word} pods until {pod.key} is gone: {cause}"
            self._events.warning(pod.metadata, "GrantUnreadable", message)
            self._events.warning(Ref("", pod.spec.node_name, pod.spec.node_name), "GrantUnreadable", message)
