"""Histories in which pods come in bursts, and the filter nominates them ahead of kube-scheduler."""

from hami_scheduler_filter.control import nominator
from tests.faults.histories import play
from tests.faults.lasting import NoFault
from tests.faults.storm import Storm

nominations = []


class Bursts(Storm):
    def __init__(self, seed):
        super().__init__(seed)
        self.filter_flags |= {"nominate_from_nodes": 1}
        self.plan, self.scene = self.plan._replace(nodes=4, most_cards=2), self.scene._replace(lasting=NoFault)
        self.server.observers.append(self._note_nomination)

    def _note_nomination(self, kind, old, new):
        if kind == "pods" and new and new["status"].get("nominatedNodeName") and not self.has_hard_rules:
            nominations.append(new["metadata"]["uid"])

    def _upset_anyone(self):
        for _ in range(12):
            self.workload.submit()


def test_no_promise_is_broken(monkeypatch):
    monkeypatch.setattr(nominator, "_MIN_BACKLOG", 1)
    for seed in range(1, 31):
        assert play(seed, Bursts).violations == [], f"seed {seed}"
    assert len(set(nominations)) > 10
