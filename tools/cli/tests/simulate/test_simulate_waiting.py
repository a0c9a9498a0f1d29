"""Many waiting pods: the index spares the engine most tries, and changes no result."""

import random

import numpy as np
import pytest

from hami_cli.config import load_vendors
from hami_cli.simulate.cluster import Cluster
from hami_cli.simulate.inputs import read_inputs
from hami_cli.simulate.replay import Replay
from hami_cli.simulate.search_budget import SearchBudget
from hami_cli.simulate.waiting import WaitingPods
from hami_sdk.model.policy import DefaultPolicy

NODES = "sn,cpu_milli,memory_mib,gpu,model,gpu_memory_mib\na,16000,64000,4,T4,16000\nb,24000,32000,2,A100,40000\n"
COLUMNS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,namespace,priority,creation_time,deletion_time"
QUOTA = """apiVersion: v1
kind: ResourceQuota
metadata: {name: cards, namespace: x}
spec: {hard: {limits.nvidia.com/gpumem: 40000}}
"""


@pytest.fixture
def replay(tmp_path):
    def run(pods, *, preemption=False, quota=False):
        rng, vendors, rows = random.Random(pods), load_vendors(""), [COLUMNS]
        for number in range(pods):
            host = f"{rng.randrange(9000)},{rng.randrange(20000)}"
            cards = rng.choice([f"1,{rng.randrange(1, 10) * 100}", "1,1000", "2,1000", "0,0"])
            owner = f"{rng.choice(['', '', 'T4'])},{rng.choice('xy')},{rng.randrange(2)}"
            rows.append(f"p{number},{host},{cards},{owner},{number},{number + rng.randrange(10, 200)}")
        files = {"nodes.csv": NODES, "pods.csv": "\n".join(rows)} | ({"quota.yaml": QUOTA} if quota else {})
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        nodes, *workload = (str(tmp_path / name) for name in files)
        (fleet,), jobs = read_inputs([nodes], workload, vendors, "", [])
        cluster = Cluster(fleet, vendors, DefaultPolicy(), steering=False, preemption=preemption)
        return Replay(cluster, jobs, holds=False).with_departures()

    return run


@pytest.mark.parametrize("options", [{}, {"quota": True}, {"preemption": True}])
def test_the_result_is_that_of_trying_every_waiting_pod(replay, monkeypatch, options):
    indexed = replay(60, **options)

    def all_rows(waiting, freed, failed_groups, failed_kinds):
        return np.array([row for group, row in waiting._row_of.items() if group not in failed_groups], int)

    monkeypatch.setattr(WaitingPods, "_rows_that_may_fit", all_rows)
    monkeypatch.setattr(Cluster, "may_have_cards", lambda *_: True)
    plain = replay(60, **options)
    assert max(plain.waits) > 100
    assert (indexed.places, indexed.waits) == (plain.places, plain.waits)


def test_the_tries_for_each_pod_do_not_grow_with_the_pods_that_wait(replay, monkeypatch):
    tries, may_have_cards = [], Cluster.may_have_cards
    monkeypatch.setattr(Cluster, "may_have_cards", lambda *args: tries.append(1) or may_have_cards(*args))
    outcome = replay(600)
    assert max(outcome.timeline[2::3]) > 400
    assert None not in outcome.places
    assert len(tries) < 10 * 600


@pytest.mark.parametrize(("waiting", "ending", "stays_spent"), [(501, 1, True), (500, 1, False), (501, 0, False)])
def test_searches_are_limited_only_while_very_many_pods_wait_and_some_will_end(waiting, ending, stays_spent):
    budget = SearchBudget()
    budget.note_steps(10**6)
    budget.earn(waiting=waiting, ending=ending)
    assert budget.is_spent == stays_spent
