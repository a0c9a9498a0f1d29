"""What kube-scheduler says of a pod that it could not place, apart from what it only repeats of ours."""

import re
from typing import NamedTuple

import msgspec

from hami_sdk.engine.reasons import Reason
from hami_sdk.model.objects import Model

# As in `0/4 nodes are available: 1 node(s) had untolerated taint {a: b}, 3 2/2 CardNotHealth. preemption: ...`.
_REASONS = re.compile(
    r"0/\d+ nodes are available: (.*?)\.?(?: preemption: .*| no new claims to deallocate.*)?", re.DOTALL
)
_OURS = re.compile("|".join(Reason))


class _Condition(Model):
    type: str = ""
    status: str = ""
    message: str = ""


class _Status(Model):
    conditions: list[_Condition] = []


class _Pod(Model):
    status: _Status = msgspec.field(default_factory=_Status)


class SchedulingStatus(NamedTuple):
    """What kube-scheduler wrote in a pod's status about why it waits."""

    reasons: list[str]
    left_no_node: bool


def read_scheduling_status(pod_json: bytes) -> SchedulingStatus:
    conditions = msgspec.json.decode(pod_json, type=_Pod).status.conditions
    message = next((each.message for each in conditions if (each.type, each.status) == ("PodScheduled", "False")), "")
    if not (counted := _REASONS.fullmatch(message)):  # The message is about a scheduling gate or an error.
        return SchedulingStatus([message] if message else [], "scheduling gates" in message)
    items = re.split(r", (?=\d)", counted[1])
    own = [item for item in items if not _OURS.search(item)]
    return SchedulingStatus(own, own == items)
