"""The pods that have been idle for longer than their namespace or Queue allows. Each is warned first."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.usage.device_pods import DevicePods
from hami_scheduler_filter.usage.tracker import MIN_SECONDS_BETWEEN_REPORTS, AssessedCard, UsageTracker
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.durations import duration_text, seconds_with_days
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.running_pods import RunningPod

IDLE_LIMIT = "hami.io/idle-limit"  # This is a label of namespaces.
_MAX_SECONDS_OF_NOTICE = 300
_SECONDS_A_REPORT_PROVES = 2 * MIN_SECONDS_BETWEEN_REPORTS
_SECONDS_BETWEEN_REPEATS = 1800  # Kubernetes deletes an event after an hour.


class IdlePod(NamedTuple):
    """A pod that is past its idle limit. Its times are the event loop's."""

    idle_seconds: float
    limit: float
    notice_ends: float
    warned_at: float
    seen_at: float


class IdlePods:
    """It is also the rule that lets the planner take only these pods as victims."""

    spares_work = False

    def __init__(
        self,
        state: SchedulingState,
        tracker: UsageTracker,
        pods: DevicePods,
        events: Events,
        is_placing: Callable[[], bool],
    ) -> None:
        self._state, self._pods, self._events, self._is_placing = state, pods, events, is_placing
        self.by_node: dict[str, dict[str, IdlePod]] = {}  # The inner key is the pod's UID.
        self.generation = 0  # It grows whenever a pod's notice has ended.
        tracker.on_report.append(self._review_node)
        tracker.on_stale.append(self._forget_node)

    def allows(self, victims: Sequence[RunningPod]) -> bool:
        """Only a recent report counts, since the pod may have gone back to work."""
        now = loop_time()
        found = (self.by_node.get(victim.node, {}).get(victim.uid) for victim in victims)
        return all(idle and idle.notice_ends <= idle.seen_at > now - _SECONDS_A_REPORT_PROVES for idle in found)

    def after(self, victims: Sequence[RunningPod]) -> Self:
        return self

    def limit_of(self, namespace: str) -> float:
        """Returns the shorter of the namespace's limit and its Queue's, so that neither lifts the other. 0 is none."""
        tree = self._state.fairness.tree
        queues = (tree.queues[branch.name] for branch in reversed(tree.leaf_of(namespace).path) if branch.name)
        of_queue = next((queue.spec.idle_limit for queue in queues if queue.spec.idle_limit), "")
        label = self._state.ledger.pods.labels_of_namespace(namespace).get(IDLE_LIMIT, "")
        if label and seconds_with_days(label) is None:
            message = f"its label {IDLE_LIMIT}={label} has no effect; write it as in 30m, 8h or 2d"
            self._events.warning(Ref("", namespace, namespace), "InvalidIdleLimit", message, "Namespace")
        return min(filter(None, map(seconds_with_days, filter(None, (of_queue, label)))), default=0)

    def _forget_node(self, node: str) -> None:
        self.by_node.pop(node, None)

    def _review_node(self, node: str, cards: list[AssessedCard]) -> bool:
        before, now = self.by_node.pop(node, {}), loop_time()
        if not self._is_placing():  # The notice starts with the warning, which only the leader gives.
            return False
        for uid, idle_seconds in self._idle_on_all_their_cards(cards).items():
            pod = self._pods.by_uid[uid]
            if not 0 < (limit := self.limit_of(pod.running.namespace)) <= idle_seconds:
                continue
            notice, earlier = min(limit, _MAX_SECONDS_OF_NOTICE), before.get(uid)
            if earlier is None or idle_seconds < earlier.idle_seconds:
                earlier = IdlePod(idle_seconds, limit, now + notice, float("-inf"), now)
            idle = earlier._replace(idle_seconds=idle_seconds, limit=limit, seen_at=now)
            if now - idle.warned_at >= _SECONDS_BETWEEN_REPEATS:
                idle = idle._replace(warned_at=now)
                self._warn(pod.running, idle)
            self.generation += earlier.seen_at < idle.notice_ends <= now
            self.by_node.setdefault(node, {})[uid] = idle
        # Fresh figures matter only while a pod waits. Otherwise the node would report often for as long as it idles.
        return node in self.by_node and bool(self._state.queue.by_uid)

    def _idle_on_all_their_cards(self, cards: list[AssessedCard]) -> dict[str, float]:
        seconds_by_card: dict[str, dict[str, float]] = {}
        for card, measured, _ in cards:
            for pod in measured.pods:
                seconds_by_card.setdefault(pod.uid, {})[card.id] = pod.idle_seconds
        idle = {}
        for uid, seconds in seconds_by_card.items():
            is_running = uid in self._pods.by_uid and uid not in self._pods.terminating
            if is_running and all(seconds.values()) and self._pods.cards_of(uid) <= seconds.keys():
                idle[uid] = min(seconds.values())
        return idle

    def _warn(self, pod: RunningPod, idle: IdlePod) -> None:
        message = f"its cards have done no work for {duration_text(idle.idle_seconds)}"
        message += f", and its idle limit is {duration_text(idle.limit)}."
        if not self._state.running_pods.is_exempt(pod):
            notice = idle.notice_ends - idle.seen_at
            when = f"After another {duration_text(round(notice))}, it" if notice >= 1 else "It"
            message += f" {when} is evicted if another pod waits for its room."
        self._events.warning(Ref(pod.namespace, pod.name, pod.uid), "IdleLimitReached", message)
