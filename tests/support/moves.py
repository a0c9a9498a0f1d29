"""Plans moves on a case that is stated as data: these nodes, these running pods."""

from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.actions.move import MovePlanner
from hami_sdk.scheduling.actions.vacate import VacatePlanner
from hami_sdk.scheduling.moves.movable import MovablePods, read_controlled_pod
from tests.support import builders
from tests.support.backends import VENDORS
from tests.support.scheduling import Scenario

MOVABLE = {"hami.io/movable": "true"}


class Movers(Scenario):
    """A pod's UID is its name. Unless a test says otherwise, each pod is a workload of its own, and may move."""

    def __init__(self, nodes):
        super().__init__(nodes, {})
        self.movable = MovablePods(self.state.running_pods)
        self.planner = MovePlanner(self.state.placer, self.movable)

    def run(self, name, card, memory, *, cpu=0, kind="ReplicaSet", workload="", is_ready=True, **fields):
        """Without a `kind`, the pod is bare."""
        grant = {"hami.io/vgpu-devices-allocated": f"{card},NVIDIA,{memory},0:;"}
        fields["annotations"] = fields.get("annotations", MOVABLE) | grant
        fields.setdefault("owners", kind and [{"kind": kind, "uid": workload or name, "controller": True}])
        pod = builders.pod(
            builders.gpu(1, memory) | {"cpu": cpu}, name=name, nodeName=card.rpartition("-")[0], **fields
        )
        pod.metadata.uid = name
        book_bound_pod(self.ledger, pod, VENDORS)
        self.state.put_bound_pod(pod, self.now)
        if pod.metadata.controller:
            controlled = read_controlled_pod(pod, VENDORS.read_pod_request(pod), VENDORS.read_constraints(pod))
            self.movable.put(name, controlled, is_ready=is_ready)

    def steps_for(self, memory, *, cards=1, cpu=0, members=1):
        pod, nodes = builders.pod(builders.gpu(cards, memory) | {"cpu": cpu}), list(self.ledger.nodes)
        pending = [self.state.pending_pod(f"w{i}", pod, VENDORS.read_pod_request(pod), nodes) for i in range(members)]
        with Draft(self.ledger) as draft:
            plan = yield from self.planner.plan(
                draft, pending, members, left_alone={}, held_cards=frozenset(), unix_now=0
            )
            yield from draft.discard()
        return plan

    def plan_for(self, memory, **request):
        return finish(self.steps_for(memory, **request))

    def steps_to_vacate(self, plan, max_moves=100):
        with Draft(self.ledger) as draft:
            limits = {"left_alone": {}, "held_cards": frozenset(), "max_moves": max_moves}
            found = yield from plan(VacatePlanner(self.state.placer, self.movable, draft, **limits))
            yield from draft.discard()
        return found

    def vacate(self, plan, **limits):
        return finish(self.steps_to_vacate(plan, **limits))
