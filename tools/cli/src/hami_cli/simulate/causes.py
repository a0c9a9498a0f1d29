"""Why pods were never placed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hami_cli.simulate.cluster import Cluster
from hami_cli.simulate.model import Job, Template
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.reasons import Reason
from hami_sdk.explain.words import meaning
from hami_sdk.model.hosts import host_request

# Nodes with these reasons are of the wrong kind for the pod, so another node's reason says more.
_WRONG_KIND = (Reason.UNREGISTERED, Reason.TOO_FEW_CARDS, Reason.TYPE_MISMATCH, Reason.ID_MISMATCH)
_MEANINGS = {
    Reason.MEMORY: "too little free memory on the cards",
    Reason.CORES: "too few free cores on the cards",
    Reason.NO_SLOT: "the cards have no slot left",
    Reason.EXCLUSIVE: "the cards are in use, and cannot be shared",
    Reason.QUOTA: "the namespace's quota would be exceeded",
    Reason.QUEUE_LIMIT: "the limit of its queue would be exceeded",
    Reason.TYPE_MISMATCH: "no card is of the model or mode asked for",
    Reason.TOO_FEW_CARDS: "no node has that many cards of that kind",
    Reason.NOT_HEALTHY: "the cards are unhealthy",
    Reason.CORDONED: "the cards are cordoned",
}


class Cause(NamedTuple):
    """Pods that were never placed, all for one reason."""

    text: str
    pods: int
    example: str


def unplaced_by_cause(unplaced: Sequence[Job], at_the_end: Cluster, empty: Cluster) -> list[Cause]:
    """`empty` is the same fleet with no pods. More nodes of its kinds would not help a pod that does not fit there."""
    gang_members = Counter(job.template.gang for job in unplaced)

    def cause_of(template: Template) -> str:
        if template.refusal:
            return f"the webhook would refuse it: {template.refusal}"
        if obstacle := _obstacle(template, empty):
            return f"it would not fit even the empty fleet: {obstacle}"
        if obstacle := _obstacle(template, at_the_end):
            return f"other pods leave no room: {obstacle}"
        if gang_members[template.gang] < template.gang_size:
            return f"its gang {template.gang} needs {template.gang_size} pods, and has fewer"
        if template.gang_size > 1:
            return f"the {template.gang_size} pods of its gang {template.gang} do not fit all together"
        return "no node could take it when it arrived"

    causes = {template: cause_of(template) for template in {job.template for job in unplaced}}
    names = defaultdict[str, list[str]](list)
    for job in unplaced:
        names[causes[job.template]].append(job.name)
    return sorted((Cause(text, len(pods), pods[0]) for text, pods in names.items()), key=lambda cause: -cause.pods)


def _obstacle(template: Template, cluster: Cluster) -> str:
    """Returns what keeps the pod off most of the nodes, or "" if it fits one."""
    ledger, pod_request = cluster.ledger, cluster.pod_request_of(template)
    if not (nodes := cluster.allowed_nodes(template)):
        return "its node selector, affinity or tolerations allow no node that is in service"
    has_cpu_and_memory = ledger.hosts.fitting(host_request(template.pod))[ledger.rows(nodes)]
    refusals = (
        Placer(ledger, cluster.workload).start_cycle(pod_request, nodes).refusals() if pod_request.requests else []
    )
    has_cards = [refusal is None for refusal in refusals] or [True] * len(nodes)
    if (has_cpu_and_memory & has_cards).any():
        return ""
    if all(has_cards):
        return "too little CPU or memory on the nodes"
    if any(has_cards):
        return "some nodes have no room on their cards, and the others too little CPU or memory"
    reasons = Counter(reason for refusal in refusals if refusal for reason in refusal.reasons)
    reason = max(reasons, key=lambda each: (each not in _WRONG_KIND, each is not Reason.UNREGISTERED, reasons[each]))
    return _MEANINGS.get(reason) or meaning(reason)
