"""Sends the driver's figures to the scheduler filter. See usage_report.proto."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress

from hami_node_agent.usage.attribution import CardUse, ContainerUse
from hami_node_agent.usage.meter import CardSample, UsageMeter, busy_of, by_pod
from hami_sdk.model.errors import HamiError
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import CardUsage
from hami_sdk.proto.usage_report_pb2 import MeasuredCard, UsageReport, UsageReportReply

log = logging.getLogger(__name__)
Send = Callable[[UsageReport], Awaitable[UsageReportReply]]
_MIN_SECONDS_BETWEEN_REPORTS = 1
_SECONDS_AFTER_A_FAILURE = 5
_NOTABLE_CHANGE = 256 * MIB
_PROCESSES_NAMED = 3
_MAX_MIB = 2**31 - 1


class UsageReporter:
    """Reports as often as the filter asks, and at once when a card's memory beyond its shares has changed."""

    def __init__(self, node_name: str, meter: UsageMeter, started_pods: Collection[str], send: Send) -> None:
        """`send` raises HamiError."""
        self._node_name, self._meter, self._started_pods, self._send = node_name, meter, started_pods, send
        self._reported: dict[str, int] = {}  # This has each card's bytes beyond its shares, at the last report.
        self._is_due = asyncio.Event()
        meter.on_sample.append(self._check_for_news)

    async def run(self) -> None:
        await self._is_due.wait()
        last_error = ""
        while True:
            self._is_due.clear()
            self._reported = self._bytes_beyond_shares()
            try:
                seconds, last_error = (await self._send(self.report())).next_report_seconds, ""
            except HamiError as error:
                if str(error) != last_error:
                    log.warning("the scheduler filter does not get this node's usage: %s", error)
                seconds, last_error = _SECONDS_AFTER_A_FAILURE, str(error)
            await asyncio.sleep(_MIN_SECONDS_BETWEEN_REPORTS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._is_due.wait(), seconds - _MIN_SECONDS_BETWEEN_REPORTS)

    def report(self) -> UsageReport:
        return UsageReport(node=self._node_name, cards=map(self._card, self._meter.samples()))

    def _check_for_news(self) -> None:
        now, before = self._bytes_beyond_shares(), self._reported
        if now.keys() != before.keys() or any(abs(now[card] - before[card]) >= _NOTABLE_CHANGE for card in now):
            self._is_due.set()

    def _bytes_beyond_shares(self) -> dict[str, int]:
        return {sample.use.card.id: _beyond_shares(sample.use) for sample in self._meter.samples()}

    def _card(self, sample: CardSample) -> MeasuredCard:
        use, card = sample.use, sample.use.card
        largest = sorted(use.foreign, key=lambda process: -process.memory_used_bytes)[:_PROCESSES_NAMED]
        names = [f"{process.command} (pid {process.pid})" if process.pid else process.command for process in largest]
        are_all_known = all(process.HasField("memory_used_bytes") for process in card.processes.items)
        measured = MeasuredCard(
            id=card.id,
            memory=_mib(card.memory_total_bytes) if card.HasField("memory_total_bytes") else None,
            memory_used=_mib(card.memory_used_bytes) if card.HasField("memory_used_bytes") else None,
            busy_percent=card.busy_percent if card.HasField("busy_percent") else None,
            foreign_memory=_mib(sum(process.memory_used_bytes for process in use.foreign)),
            foreign_processes=", ".join(names) + " and others" * (len(use.foreign) > len(names)),
            unknown_memory=_mib(use.unknown_bytes),
            is_partitioned=card.sharing == CardUsage.SHARING_PARTITIONED,
            is_exact=card.HasField("processes") and card.sharing == CardUsage.SHARING_PLAIN and are_all_known,
        )
        for uses in by_pod(use.containers):
            meta = uses[0].pod.metadata
            memory = [each.memory_bytes for each in uses if each.memory_bytes is not None]
            pod = measured.pods.add(
                uid=meta.uid,
                namespace=meta.namespace,
                name=meta.name,
                memory=_mib(sum(memory)) if len(memory) == len(uses) else None,
                busy_percent=busy_of(uses),
                has_share=any(each.tenant for each in uses),
                started_by_us=meta.uid in self._started_pods or _has_only_claims(uses),
            )
            if pod.HasField("busy_percent"):
                pod.idle_seconds = sample.taken_at - sample.idle_since.get(meta.uid, sample.taken_at)
        return measured


def _has_only_claims(uses: Sequence[ContainerUse]) -> bool:
    """No earlier plugin has prepared our claims."""
    return {bool(use.tenant.claim_folder) for use in uses if use.tenant} == {True}


def _beyond_shares(use: CardUse) -> int:
    """This only tells when to report. The filter works out what is unbooked, since it alone knows every booking."""
    beyond = use.unknown_bytes + sum(process.memory_used_bytes for process in use.foreign)
    for container in use.containers:
        beyond += max((container.memory_bytes or 0) - container.share(use.card.id).memory * MIB, 0)
    return beyond


def _mib(byte_count: int) -> int:
    return min(byte_count // MIB, _MAX_MIB)
