"""What someone who adds a check or a scorer can rely on."""

import pytest

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, FitContext
from hami_sdk.engine.fit.vendors.table import FIT_RULES
from hami_sdk.engine.reasons import Reason
from hami_sdk.engine.score.table import SCORERS
from hami_sdk.model.policy import CARD_POLICIES, MUTEX, NODE_POLICIES, TOPOLOGY_AWARE
from hami_sdk.vendors.nvidia.vendor import Nvidia
from tests.support.builders import gpu, nvidia_node, pod
from tests.support.fake_cluster import FakeCluster


def test_every_policy_that_a_user_can_name_has_a_scorer():
    assert {*NODE_POLICIES, *CARD_POLICIES} - {MUTEX, TOPOLOGY_AWARE} <= SCORERS.keys()
    assert all(SCORERS[name].prefers for name in NODE_POLICIES)


@pytest.mark.parametrize(("check_opts_in", "context_opts_in"), [(False, True), (True, False)])
def test_outcomes_are_not_shared_unless_the_context_and_all_its_checks_opt_in(
    monkeypatch, check_opts_in, context_opts_in
):
    barred = {"n1"}

    @check(Reason.CUSTOM_RULE, cacheable=check_opts_in)
    def on_barred_node(cards, fit):
        return fit.progress is not None and fit.progress.node in barred

    rules = {"checks": (*checks.PLAIN, on_barred_node)}
    if context_opts_in:
        rules["cache_by"] = CacheBy.FAILURE_COUNTS
    monkeypatch.setitem(FIT_RULES, Nvidia, type("BarringFit", (FitContext,), rules))
    cluster = FakeCluster(nvidia_node("n1"), nvidia_node("n2"))

    def refused():
        return [refusal is not None for refusal in cluster.start_cycle(pod(gpu())).refusals()]

    assert refused() == [True, False]
    barred.clear()
    assert refused() == [False, False]
