"""What each waiting pod has had evicted so far. If it still waits afterwards, that plan has failed."""

import math
from dataclasses import dataclass, field

_INITIAL_BACKOFF = 10
_MAX_BACKOFF = 600
_SECONDS_TO_AVOID_A_NODE = 600


@dataclass(slots=True)
class _Attempts:
    backoff: float = 0
    backoff_until: float = -math.inf
    nodes: dict[str, float] = field(default_factory=dict)  # Each was planned for the pod, and is left out until then.
    nodes_with_stuck_pods: set[str] = field(default_factory=set)


class PreemptionHistory:
    """Makes a preemptor back off after each plan, and keeps it from clearing the same node twice."""

    def __init__(self) -> None:
        self._attempts: dict[str, _Attempts] = {}  # The key is the UID.

    def note_plan(self, uid: str, node: str | None, now: float) -> None:
        """Call this for every pending member of a gang. Those that the plan leaves out have no node."""
        attempts = self._attempts.setdefault(uid, _Attempts())
        attempts.backoff = min(2 * attempts.backoff or _INITIAL_BACKOFF, _MAX_BACKOFF)
        attempts.nodes = {name: until for name, until in attempts.nodes.items() if until > now}
        self.restart_backoff(uid, node, now)

    def restart_backoff(self, uid: str, node: str | None, now: float) -> None:
        """The back-off counts from the last moment at which the plan still stood."""
        if attempts := self._attempts.get(uid):
            attempts.backoff_until = now + attempts.backoff
            if node is not None:
                attempts.nodes[node] = now + _SECONDS_TO_AVOID_A_NODE

    def note_node_not_at_fault(self, uid: str, node: str, *, has_stuck_pod: bool = False) -> None:
        """The plan failed before kube-scheduler could judge the node, so the pod may plan for it again."""
        if attempts := self._attempts.get(uid):
            attempts.nodes.pop(node, None)
            if has_stuck_pod:
                attempts.nodes_with_stuck_pods.add(node)

    def is_backing_off(self, uid: str, now: float) -> bool:
        return uid in self._attempts and now < self._attempts[uid].backoff_until

    def nodes_to_avoid(self, uid: str, now: float, *, with_stuck_pods: bool) -> frozenset[str]:
        if (attempts := self._attempts.get(uid)) is None:
            return frozenset()
        failed = frozenset(name for name, until in attempts.nodes.items() if until > now)
        return failed | attempts.nodes_with_stuck_pods if with_stuck_pods else failed

    def has_met_stuck_pods(self, uid: str) -> bool:
        return uid in self._attempts and bool(self._attempts[uid].nodes_with_stuck_pods)

    def forget(self, uid: str) -> None:
        self._attempts.pop(uid, None)
