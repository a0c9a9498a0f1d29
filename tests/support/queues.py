"""A `Scenario` with Queues, which plays the filter's rounds and the pods' controllers."""

import itertools

import msgspec

from hami_lab.queues import queue
from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.model.queues import Queue
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.fairness.status import queue_statuses
from hami_sdk.scheduling.fairness.tree import build_tree
from hami_sdk.scheduling.reclaimers import next_reclaimer
from tests.support.scheduling import PodCase, Scenario


def guarantee(cards, model=""):
    return {"cards": [{"model": model, "guarantee": cards}]}


def limit(cards, model=""):
    return {"cards": [{"model": model, "limit": cards}]}


def set_queues(fairness, specs, namespace_labels=None):
    """`specs` are by name, the oldest first."""
    queues = [msgspec.convert(queue(name, **spec), Queue) for name, spec in specs.items()]
    for age, each in enumerate(queues):
        each.metadata.creation_timestamp = f"{age:06}"
    fairness.set_tree(finish(build_tree(queues, namespace_labels or {})))


class Teams(Scenario):
    def __init__(self, nodes, queues, namespace_labels=None):
        super().__init__(nodes, {}, has_clock=True)
        self.cases, self._numbers, self.evicted = {}, itertools.count(), []
        self.put_queues(queues, namespace_labels)

    def put_queues(self, specs, namespace_labels=None):
        set_queues(self.state.fairness, specs, namespace_labels)

    def submit(self, namespace, count, **fields):
        """Creates the pods, binds those that fit, and returns their names."""
        names = [self.add(PodCase(namespace=namespace, **fields)) for _ in range(count)]
        self.bind_those_that_fit(names)
        return names

    def add(self, case):
        name = f"{case.namespace}-{next(self._numbers)}"
        self.cases[name] = case
        self.create(name, case)
        return name

    def bind_those_that_fit(self, names):
        bound = 0
        for name in names:
            pod = self.pods[name]
            if not pod.spec.node_name and (node := self.filter(name, self._selected_by(pod))) in self.ledger.nodes:
                self.prepare_bind(name, node)
                self.bind(name)
                bound += 1
        self.run_searches()
        return bound

    def _selected_by(self, pod):
        allowed = feasible(self.ledger, self.state.read_constraints(pod), NODE_RULES)
        return [name for name, node in self.ledger.nodes.items() if allowed[node.row]]

    def reclaim(self):
        """Returns the victims of the next plan, which are still running."""
        self.state.searches.now = self.now
        reclaimer = finish(next_reclaimer(self.state, lambda: self.now))
        return sorted(victim.uid for victim in reclaimer.plan.victims) if reclaimer else []

    def settle(self, max_rounds=300):
        """Evicts, and makes each victim again, until nothing changes. Returns how many pods were evicted."""
        before = len(self.evicted)
        for _ in range(max_rounds):
            self.now += 5
            self.state.gangs.expire(self.now)
            bound, victims = self.bind_those_that_fit(list(self.pods)), self.reclaim()
            if not (bound or victims or self.state.reservations.by_uid):
                return len(self.evicted) - before
            for name in victims:
                self.evict(name)
            for name in victims:
                self.add(self.cases[name])
        raise AssertionError(f"it never settles; the last victims are {self.evicted[-10:]}")

    def terminate(self, name):
        self.pods[name].metadata.deletion_timestamp = "2030-01-01T00:00:00Z"
        self.state.put_bound_pod(self.pods[name], self.now)

    def evict(self, name):
        self.terminate(name)
        self.delete(name)
        self.evicted.append(name)

    def held(self):
        return {namespace: self.ledger.holdings.of(namespace) for namespace in self.ledger.holdings.by_namespace}

    def statuses(self):
        return finish(queue_statuses(self.state.fairness, finish(self.state.fair_shares()), self.now))
