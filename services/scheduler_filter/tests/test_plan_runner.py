"""A plan that has changed before its evictions."""

import asyncio

from hami_scheduler_filter.control.plan_runner import PlanRunner
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.preemptors import preempt_for
from tests.support.scheduling import PodCase, Scenario


async def test_no_member_keeps_waiting_for_victims_that_are_not_evicted():
    victims = {f"victim{i}": PodCase(runs_on="n") for i in range(2)}
    scenario = Scenario({"n": 2}, victims | {f"m{i}": PodCase(priority=9, gang="g", gang_size=2) for i in range(2)})
    scenario.filter("m0")
    state, searcher = scenario.state, Searcher(scenario.state.searches)
    plan = finish(preempt_for(state, state.queue.by_uid["m0"], 0, reserve=True))
    state.reservations.release(plan.preemptors[0].uid)

    runner = PlanRunner(state, executor=None, searcher=searcher, events=None, is_placing=lambda: True, unix_now=float)
    searching = asyncio.create_task(searcher.run())
    assert not await runner.evict_victims(plan, scenario.pods["m0"])
    searching.cancel()
    assert scenario.reserved() == {}
