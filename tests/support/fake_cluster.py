"""A pod's whole way through the pure core: admitted, placed, given its annotations, and charged from those."""

from hami_sdk.admission.admit import admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import book_bound_pod, charge_of, write_grant
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.model.objects import Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.steps import finish
from tests.support.backends import VENDORS
from tests.support.builders import as_node, pod

NOW_NS = 1_700_000_000_123_456_789


class FakeCluster:
    """A ledger with nodes and quotas, on which pods are scheduled and bound at once."""

    def __init__(self, *nodes, quotas=(), vendors=VENDORS):
        self.vendors, self.ledger = vendors, Ledger(vendors)
        self.placer = Placer(self.ledger)
        for node in nodes:
            self.ledger.put_node(node if isinstance(node, Node) else as_node(node))
        for quota in quotas:
            self.ledger.quotas.put(quota)

    def read(self, new, webhook):
        if webhook:
            admit(PodEdit(new), self.vendors, AdmissionConfig())
        return self.vendors.read_pod_request(new)

    def start_cycle(self, new, nodes=None, webhook=True):
        return self.placer.start_cycle(self.read(new, webhook), nodes or sorted(self.ledger.nodes))

    def place(self, new, nodes=None, webhook=True):
        """Returns HAMi's placement, or else one that a further search finds."""
        pod_request, constraints = self.read(new, webhook), self.vendors.read_constraints(new)
        return finish(self.placer.place(pod_request, nodes or sorted(self.ledger.nodes), constraints)).placement

    def schedule(self, new, nodes=None, webhook=True):
        """Returns the pod, bound if it fits. Its charge, read back from it, must be what was reserved."""
        if placement := self.place(new, nodes, webhook):
            new.spec.node_name = placement.node
            new.metadata.annotations |= write_grant(placement, NOW_NS)
            assert charge_of(new, self.vendors) == placement.booking(new.metadata.name).charge
            self.observe(new)
        return new

    def observe(self, bound):
        book_bound_pod(self.ledger, bound, self.vendors)

    def run(self, *containers, nodes=None, webhook=True, **fields):
        """A pod that must fit."""
        new = self.schedule(pod(*containers, **fields), nodes, webhook)
        assert new.spec.node_name, self.start_cycle(new, nodes, webhook).refusals()
        return new

    def cards(self, *containers, **fields):
        """The indexes of the cards that a pod gets, in order of its containers."""
        return self.indexes(self.run(*containers, **fields))

    def indexes(self, bound):
        picks = self.ledger.charges[bound.metadata.uid].allocations
        return [int(pick.card_id.rpartition("-")[2]) for pick in picks]

    def why(self, *containers, nodes=None, webhook=True, **fields):
        """The first node's reason for refusing a pod that fits nowhere."""
        offer = self.start_cycle(pod(*containers, **fields), nodes, webhook)
        assert offer.best() is None
        return offer.refusals()[0].text

    def hold(self, card, memory, cores=0, **fields):
        """A running NVIDIA pod on a card like `n1-0`."""
        grant = {"hami.io/vgpu-devices-allocated": f"{card},NVIDIA,{memory},{cores}:;"}
        bound = pod({"nvidia.com/gpu": 1}, annotations=grant, nodeName=card.rpartition("-")[0], **fields)
        self.observe(bound)
        return bound

    def end(self, bound):
        self.ledger.release(bound.metadata.uid)

    def used(self, card_id):
        """(shares, memory, cores)"""
        cards = (card for node in self.ledger.nodes.values() for family in node.cards.values() for card in family)
        card = next(card for card in cards if card.id == card_id)
        return card.used_slots, card.used_memory, card.used_cores
