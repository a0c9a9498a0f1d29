"""The waiting pods of a replay, indexed so that a departure does not have to try them one by one.

The scheduling queue puts the pods of one template or gang in a *group*, of which only the first is tried. Groups that
differ only in their CPU and memory are of one *kind*. Kinds whose pods always have the same rank, apart from their age,
are of one *line*, so that the order within a line never changes.
"""

import bisect
import heapq
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hami_cli.simulate.cluster import Cluster
from hami_cli.simulate.model import Job, Template
from hami_cli.simulate.room import CardNeed, may_fit_fleet, may_fit_node
from hami_sdk.engine.ledger.columns import Mask, Rows
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.queue import QueuedPod, Rank, SchedulingQueue

# Holds, reclaim and moves are planned for this many groups at the front, which the lines share equally.
MAX_GROUPS_AT_THE_FRONT = 500
_MIN_GROUPS_OF_A_LINE = 4


@dataclass(slots=True)
class _Line:
    number: int
    sample: Template
    ages: list[int] = field(default_factory=list)  # The first pod of each group has its age here, in order.


class WaitingPods:
    """Keeps a scheduling queue, and a table with a row for each of its groups. A pod's UID is its job's index."""

    def __init__(self, cluster: Cluster, jobs: Sequence[Job]) -> None:
        self._cluster, self._jobs = cluster, jobs
        self.queue = SchedulingQueue(cluster.ledger, cluster.fairness)

        def seniority(index: int) -> tuple[str, float]:
            return jobs[index].template.pod.metadata.creation_timestamp or "", jobs[index].arrival

        # A pod's *age* is its place in this order, so the oldest has the lowest.
        self._oldest_first = sorted(range(len(jobs)), key=seniority)
        self._age_of = np.argsort(self._oldest_first)

        self._lines: dict[Hashable, _Line] = {}
        self._kinds: dict[Hashable, int] = {}
        self._line_of_kind: list[_Line] = []
        # Each of these has an entry for every kind.
        self._needs = np.zeros((len(CardNeed._fields), 0))
        self._line_numbers: Rows = np.zeros(0, np.intp)
        self._spans_nodes: Mask = np.zeros(0, bool)

        self._groups: list[Hashable] = []  # This and the arrays have an entry for every row.
        self._row_of: dict[Hashable, int] = {}
        self._ages, self._kind_in_row = np.zeros((2, len(jobs)), np.intp)
        self._cpu, self._memory = np.zeros((2, len(jobs)))

    def add(self, index: int) -> None:
        template = self._jobs[index].template
        group = template.gang if template.gang_size > 1 else template
        # The queue is given no nodes, because the cluster works them out anew for each try.
        self.queue.add(str(index), template.pod, self._cluster.pod_request_of(template), (), group)
        if group not in self._row_of:
            self._add_row(group)

    def remove(self, uid: str) -> None:
        """It is safe to call this for a pod that does not wait."""
        if queued := self.queue.by_uid.get(uid):
            self._remove_row(queued.group)
            self.queue.remove(uid)
            if queued.group in self.queue.groups:
                self._add_row(queued.group)

    def front(self) -> Iterator[QueuedPod]:
        """Yields the first pod of each group in order. Of very many groups, it yields only each line's oldest."""
        lines = [line.ages for line in self._lines.values() if line.ages]
        if len(self._groups) > MAX_GROUPS_AT_THE_FRONT:
            lines = [ages[: max(MAX_GROUPS_AT_THE_FRONT // len(lines), _MIN_GROUPS_OF_A_LINE)] for ages in lines]
        return heapq.merge(*(map(self._pod_of_age, ages) for ages in lines), key=self._turn)

    def retry(self, freed: str, try_to_place: Callable[[QueuedPod], bool]) -> None:
        """Offers each group that may fit now that the node `freed` has gained room, in order, until it has failed once.

        `try_to_place` removes the pods that it places, and returns whether there were any.
        """
        failed_groups: list[Hashable] = []
        failed_kinds: list[int] = []
        while self._groups:
            rows = self._rows_that_may_fit(freed, failed_groups, failed_kinds)
            while len(rows):
                first = self._first_among(rows)
                row, template = self._row_of[first.group], self._jobs[int(first.uid)].template
                if not self._is_always_tried(first) and not self._cluster.may_have_cards(first.uid, template, freed):
                    failed_kinds.append(kind := int(self._kind_in_row[row]))
                    rows = rows[self._kind_in_row[rows] != kind]
                elif try_to_place(first):
                    break  # Less room is left, and the order may have changed.
                else:
                    failed_groups.append(first.group)
                    rows = rows[rows != row]
            else:
                return

    def _is_always_tried(self, first: QueuedPod) -> bool:
        """A pod with a hold may use cards that the others of its kind may not."""
        return _has_no_bounds(self._jobs[int(first.uid)].template) or first.uid in self._cluster.holds.by_key

    def _rows_that_may_fit(self, freed: str, failed_groups: list[Hashable], failed_kinds: list[int]) -> Rows:
        cluster, count = self._cluster, len(self._groups)
        kinds, cpu, memory = self._kind_in_row[:count], self._cpu[:count], self._memory[:count]
        spans_nodes = self._spans_nodes | cluster.has_wide_anti_affinity
        has_cards = self._kinds_with_cards(freed, spans_nodes)
        has_cards[failed_kinds] = False
        may_fit, free = np.zeros(count, bool), cluster.ledger.hosts.free
        if (here := has_cards & ~spans_nodes).any():
            free_cpu, free_memory, _ = free[:, cluster.ledger.nodes[freed].row]
            may_fit |= here.take(kinds) & (cpu <= free_cpu) & (memory <= free_memory)
        if (anywhere := has_cards & spans_nodes).any():
            free_cpu, free_memory, _ = free.max(axis=1)
            may_fit |= anywhere.take(kinds) & (cpu <= free_cpu) & (memory <= free_memory)
        for queued in filter(None, map(self.queue.by_uid.get, cluster.holds.by_key)):
            may_fit[self._row_of[queued.group]] |= self.queue.groups[queued.group][0] is queued
        may_fit[[self._row_of[group] for group in failed_groups]] = False
        return np.flatnonzero(may_fit)

    def _kinds_with_cards(self, freed: str, spans_nodes: Mask) -> Mask:
        cluster, lines = self._cluster, [line for line in self._lines.values() if line.ages]
        holds, needs = cluster.holds, self._needs
        held_from_all = frozenset[int]()
        if holds.by_key:
            held_from_all = frozenset.intersection(*(holds.cards_refused_to("", line.sample.pod) for line in lines))
        has_cards = may_fit_node(cluster.ledger, needs, freed, held_from_all)
        if spans_nodes.any():
            has_cards = np.where(spans_nodes, may_fit_fleet(cluster.ledger, needs, held_from_all), has_cards)
        if preempting := [line.number for line in lines if cluster.may_preempt(line.sample)]:
            has_cards |= np.isin(self._line_numbers, preempting)
        return has_cards

    def _first_among(self, rows: Rows) -> QueuedPod:
        ages, no_pod = self._ages[rows], len(self._jobs)
        if len(self._lines) == 1:
            return self._pod_of_age(int(ages.min()))
        oldest = np.full(len(self._lines), no_pod)
        np.minimum.at(oldest, self._line_numbers[self._kind_in_row[rows]], ages)
        return min(map(self._pod_of_age, oldest[oldest < no_pod].tolist()), key=self._turn)

    def _pod_of_age(self, age: int) -> QueuedPod:
        return self.queue.by_uid[str(self._oldest_first[age])]

    def _turn(self, queued: QueuedPod) -> tuple[Rank, float, int]:
        index = int(queued.uid)
        return self.queue.rank_of(queued), self._jobs[index].arrival, index

    def _add_row(self, group: Hashable) -> None:
        index = int(self.queue.groups[group][0].uid)
        template, age = self._jobs[index].template, int(self._age_of[index])
        row = self._row_of[group] = len(self._groups)
        self._groups.append(group)
        kind = self._kind_of(template)
        self._ages[row], self._kind_in_row[row] = age, kind
        cpu, memory = (0, 0) if _has_no_bounds(template) else self._cluster.host_of(template)[:2]
        self._cpu[row], self._memory[row] = cpu or -math.inf, memory or -math.inf  # None fits even an overbooked node.
        bisect.insort(self._line_of_kind[kind].ages, age)

    def _remove_row(self, group: Hashable) -> None:
        """The last row takes its place."""
        row, last_group = self._row_of.pop(group), self._groups.pop()
        ages = self._line_of_kind[self._kind_in_row[row]].ages
        del ages[bisect.bisect_left(ages, int(self._ages[row]))]
        if (last := len(self._groups)) != row:
            self._groups[row], self._row_of[last_group] = last_group, row
            for column in (self._ages, self._kind_in_row, self._cpu, self._memory):
                column[row] = column[last]

    def _kind_of(self, template: Template) -> int:
        cluster, has_no_bounds = self._cluster, _has_no_bounds(template)
        pod_request = cluster.pod_request_of(template)
        models = cluster.fairness.request_of(pod_request).models if cluster.fairness.has_queues else None
        line_key = _standing_of(template.pod), bool(pod_request.requests), models, has_no_bounds
        key = line_key, has_no_bounds or cluster.card_demand_of(template)
        if (kind := self._kinds.get(key)) is None:
            kind = self._kinds[key] = len(self._kinds)
            line = self._lines.setdefault(line_key, _Line(len(self._lines), template))
            need = CardNeed() if has_no_bounds else cluster.card_need_of(template)
            self._line_of_kind.append(line)
            self._needs = np.column_stack([self._needs, need])
            self._line_numbers = np.append(self._line_numbers, line.number)
            self._spans_nodes = np.append(self._spans_nodes, not has_no_bounds and cluster.spans_nodes(template))
        return kind


def _has_no_bounds(template: Template) -> bool:
    """A gang's first member says little about the others, and a pod needs no room for a claim that another brings."""
    names_claims = any(claim.resource_claim_name for claim in template.pod.spec.resource_claims)
    return template.gang_size > 1 or bool(gang_of(template.pod)) or names_claims


def _standing_of(pod: Pod) -> Hashable:
    """Returns what of a pod decides its rank, whether it may preempt, and which holds refuse it."""
    return pod.metadata.namespace, pod.spec.priority, pod.spec.preemption_policy, pod.spec.active_deadline_seconds
