"""kube-scheduler's preempt call: it is about to evict pods for CPU or memory, and asks on which nodes that helps."""

from typing import Any, NamedTuple

import msgspec

from hami_scheduler_filter.control.pod_requests import PodRequestReader
from hami_scheduler_filter.control.preemption import Preemption
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.service.http import decode_pod, extender_fields


class _Victim(msgspec.Struct):
    uid: str = msgspec.field(name="UID")


class _Victims(msgspec.Struct):
    pods: list[_Victim] | None = msgspec.field(name="Pods", default=None)
    budget_violations: int = msgspec.field(name="NumPDBViolations", default=0)


class Proposal(NamedTuple):
    """The victims that kube-scheduler proposes for a pod."""

    pod: Pod
    victims: dict[str, _Victims]  # The key is the node.


def decode_proposal(body: bytes) -> Proposal:
    fields = extender_fields(body)
    pod = decode_pod(fields.get("pod", b"null"))
    return Proposal(pod, msgspec.json.decode(fields.get("nodenametometavictims", b"null"), type=dict[str, _Victims]))


async def answer_proposal(pod_requests: PodRequestReader, preemption: Preemption, proposal: Proposal) -> dict[str, Any]:
    pod, victims = proposal
    chosen = {node: {victim.uid for victim in each.pods or ()} for node, each in victims.items()}
    try:
        if (pod_request := pod_requests.read(pod)).requests:
            chosen = await preemption.amend_proposal(pod, pod_request, chosen)
    except HamiError:  # No eviction would get it placed.
        chosen = {}
    answer = {
        node: _Victims([_Victim(uid) for uid in sorted(uids)], victims[node].budget_violations)
        for node, uids in chosen.items()
    }
    return {"NodeNameToMetaVictims": answer}
