"""Keeps the limits in each container's region, and tells each limiter about its neighbours."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from hami_node_agent.usage.feedback import Contender, Feedback, decide
from hami_node_agent.usage.regions import ContainerRegions
from hami_sdk.model.errors import WireError
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.plugin.region import Region

log = logging.getLogger(__name__)
Decide = Callable[[Sequence[Contender]], Sequence[Feedback]]


class RegionMonitor:
    """Visits the regions of the node's containers at each interval."""

    def __init__(self, view: Callable[[], NodeView], regions: ContainerRegions, interval: float) -> None:
        self._view, self._regions, self._interval = view, regions, interval
        self.tenants: Sequence[Tenant] = ()  # It is replaced whole, because usage is read on other threads.
        self._warnings: set[str] = set()  # The last visit logged these, so they are not logged again.

    async def run(self) -> None:
        try:
            while True:
                self.tenants = self._view().tenants
                since = int(time.time() - self._interval)
                await asyncio.to_thread(self.visit, partial(decide, active_since=since))
                await asyncio.sleep(self._interval)
        finally:
            self.visit(_limit_and_resume_all)

    def visit(self, decide_feedback: Decide) -> None:
        warnings: set[str] = set()
        try:
            with ExitStack() as files:
                _give_feedback(self._open_and_enforce(files, warnings), decide_feedback)
        except OSError as error:
            warnings.add(f"feedback to the limiters: {error}")
        for warning in sorted(warnings - self._warnings):
            log.warning("%s", warning)
        self._warnings = warnings

    def _open_and_enforce(self, files: ExitStack, warnings: set[str]) -> list[tuple[Tenant, Region]]:
        opened = []
        for tenant in self.tenants:
            who = f"container {tenant.container.name!r} of {tenant.pod.key}"
            try:
                region = files.enter_context(self._regions.open(tenant))
            except WireError as error:
                warnings.add(f"{who} gets no usage metrics or feedback: {error}")
                continue
            if region is None:
                continue
            if (limits := self._regions.limits(tenant)) and region.enforce(limits):
                warnings.add(f"{who} changed its limits, and they were put back")
            if not region.signals().is_untouched:
                opened.append((tenant, region))
        return opened


def _limit_and_resume_all(contenders: Sequence[Contender]) -> list[Feedback]:
    """While no agent runs, every container must keep to its cores, and none may stay paused."""
    return [Feedback(switch=1, recent_kernel=max(each.signals.recent_kernel, 0)) for each in contenders]


def _give_feedback(opened: Sequence[tuple[Tenant, Region]], decide_feedback: Decide) -> None:
    contenders = [
        Contender(frozenset(share.card for share in tenant.shares), region.signals()) for tenant, region in opened
    ]
    for (_, region), contender, feedback in zip(opened, contenders, decide_feedback(contenders), strict=True):
        if feedback.switch != contender.signals.switch:
            region.set_switch(feedback.switch)
        if feedback.recent_kernel != contender.signals.recent_kernel:
            region.set_recent_kernel(feedback.recent_kernel)
