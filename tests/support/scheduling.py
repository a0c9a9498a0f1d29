"""Runs `hami_sdk.scheduling` on a case that is stated as data: these nodes, these pods, this result."""

import itertools
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.engine.grants import book_bound_pod, write_grant
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.model import pod_keys
from hami_sdk.model.objects import PodCondition, PodStatus
from hami_sdk.model.steps import stopped_clock
from hami_sdk.scheduling.offers import queue_unschedulable
from hami_sdk.scheduling.reserve import reserve_for_bind, reserve_pod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.running_pods import Exemptions
from tests.support import builders
from tests.support.backends import VENDORS

CARD_MEMORY = 10_000
RESERVATION_TIMEOUT = 60
HOLD_AFTER = 120
HOSTNAME = "kubernetes.io/hostname"


class PodCase(NamedTuple):
    """A pod that asks for a share of some cards."""

    memory: int = CARD_MEMORY
    priority: int = 0
    gang: str = ""
    gang_size: int = 0
    runs_on: str = ""  # This is a node. Without one, the pod is pending.
    preemption_policy: str = "PreemptLowerPriority"
    namespace: str = "default"
    cards: int = 1
    cpu: int = 0
    labels: dict = {}
    spec: dict = {}
    limits: dict = {}  # These are for another vendor's cards, in place of `cards` and `memory`.


class NodeCase(NamedTuple):
    cards: int = 1
    cpu: int = 64
    labels: dict = {}
    taints: tuple = ()
    model: str = ""


def requiring(kind, labels, key=HOSTNAME):
    """Returns the fields of a pod with one required term of `podAffinity` or `podAntiAffinity`."""
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": key}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


class Scenario:
    """A scheduling state with a clock that the test sets. A pod's UID is its name, and back-offs have no jitter."""

    def __init__(self, nodes, pods, cpu_time=stopped_clock, *, has_clock=False):
        """`nodes` gives each node's `NodeCase` or number of cards, and `pods` each pod's `PodCase`."""
        self.now, self.pods, self._ages = 0, {}, itertools.count()
        self.ledger = ledger = Ledger(VENDORS)
        for name, case in nodes.items():
            self.put_node(name, case if isinstance(case, NodeCase) else NodeCase(case))
        self.state = SchedulingState(
            ledger,
            WorkloadStats(ledger, VENDORS),
            read_constraints=VENDORS.read_constraints,
            read_pod_request=VENDORS.read_pod_request,
            reservation_timeout=RESERVATION_TIMEOUT,
            exemptions=Exemptions(),
            hold_after=HOLD_AFTER,
            random_between=max,
            cpu_time=cpu_time,
            unix_now=(lambda: self.now) if has_clock else None,
        )
        for name, case in pods.items():
            self.create(name, case)

    def put_node(self, name, case):
        model = {"type": case.model} if case.model else {}
        node = builders.nvidia_node(name, case.cards, CARD_MEMORY, labels={HOSTNAME: name} | case.labels, **model)
        node.status.allocatable |= {"cpu": case.cpu, "pods": 1000}
        node.spec.taints = case.taints
        self.ledger.put_node(node)

    def run_searches(self):
        """Returns the number of slices that they took."""
        searches, slices_before = self.state.searches, self.state.searches.slices
        while len(searches):
            searches.resume(self.now)
        return searches.slices - slices_before

    def create(self, name, case):
        pod = self.pods[name] = builders.pod(
            (case.limits or builders.gpu(case.cards, case.memory)) | {"cpu": case.cpu},
            name=name,
            namespace=case.namespace,
            priority=case.priority,
            preemptionPolicy=case.preemption_policy,
            labels=case.labels | ({pod_keys.POD_GROUP: case.gang} if case.gang else {}),
            annotations={pod_keys.POD_GROUP_SIZE: str(case.gang_size)} if case.gang_size else {},
            **case.spec,
        )
        pod.metadata.uid, pod.metadata.creation_timestamp = name, f"{next(self._ages):06}"
        if case.runs_on:
            self.prepare_bind(name, case.runs_on)
            self.bind(name)
        else:
            self.state.put_unbound_pod(pod, self.now)

    def run_without_devices(self, name, node, cpu):
        pod = builders.pod({"cpu": cpu}, name=name, nodeName=node)
        pod.metadata.uid = name
        book_bound_pod(self.ledger, pod, VENDORS)
        self.state.put_bound_pod(pod, self.now)

    def filter(self, name, nodes=None):
        """Returns the pod's node, or the text of the first node's refusal."""
        pod = self.pods[name]
        offered = nodes or list(self.ledger.nodes)
        result = reserve_pod(self.state, name, pod, VENDORS.read_pod_request(pod), offered, self.now)
        return result.nodes[0] if result.nodes else result.refusals[0].text

    def refuse(self, name, reason):
        """kube-scheduler finds no node to offer for the pod, and says why in its status."""
        condition = PodCondition("PodScheduled", "Unschedulable", "False", message=f"no node is available: {reason}.")
        self.pods[name] = replace(self.pods[name], status=PodStatus(conditions=(condition,)))
        queue_unschedulable(self.state, self.pods[name], self.now)

    def prepare_bind(self, name, node):
        pod = self.pods[name]
        pending_pod = self.state.pending_pod(name, pod, VENDORS.read_pod_request(pod), [node])
        reserve_for_bind(self.state, pending_pod, self.now).prepared_binds += 1

    def bind(self, name):
        """Binds the pod where it is reserved, and reports that as the watch would."""
        pod, placement = self.pods[name], self.state.reservations.by_uid[name].placement
        pod.spec.node_name = placement.node
        pod.metadata.annotations |= write_grant(placement, now_ns=0)
        book_bound_pod(self.ledger, pod, VENDORS)
        self.state.put_bound_pod(pod, self.now)

    def delete(self, name):
        self.pods.pop(name, None)
        self.ledger.release(name)
        self.state.drop_pod(name)

    def reserved(self):
        """Returns the node of each reservation, and checks that the ledger has no other charge of an unbound pod."""
        reserved = {uid: each.placement.node for uid, each in self.state.reservations.by_uid.items()}
        bound = {name: pod.spec.node_name for name, pod in self.pods.items() if pod.spec.node_name}
        assert {uid: charge.node for uid, charge in self.ledger.charges.items()} == reserved | bound
        return reserved

    def queued(self):
        return [queued.uid for queued in self.state.queue.in_retry_order()]
