"""An earlier answer is used again only for the same nodes with the same refusals."""

from hami_scheduler_filter.api.refused_offers import RefusedOffers
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.reasons import Reason, node_refusal
from tests.support.backends import VENDORS
from tests.support.builders import nvidia_node

MEMORY, CORES = node_refusal(Reason.MEMORY), node_refusal(Reason.CORES)


def test_each_call_is_told_of_its_own_nodes_and_refusals():
    ledger = Ledger(VENDORS)
    for name in "abc":
        ledger.put_node(nvidia_node(name))
    offers = RefusedOffers(ledger)

    def told(**refusals):
        offer = offers.of(list(refusals), list(refusals.values()), ledger.rows(list(refusals)))
        assert offer.failed_nodes == {name: refusal.text for name, refusal in refusals.items()}
        return offer

    first = told(a=MEMORY, b=CORES)
    assert told(b=CORES, a=MEMORY) is first
    assert first.messages == [
        "1 nodes CardInsufficientCore(b)",
        "1 nodes CardInsufficientMemory(a)",
        "no available node, 2 nodes do not meet",
    ]
    told(b=MEMORY, a=CORES)
    told(c=MEMORY, a=CORES)
    ledger.drop_node("c")
    ledger.put_node(nvidia_node("in_the_row_of_c"))
    told(in_the_row_of_c=MEMORY, a=CORES)
    told(unknown=MEMORY, a=CORES)
    told(also_unknown=MEMORY, a=CORES)
