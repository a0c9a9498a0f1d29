"""Leader election: it says whether this replica may place pods now, and if not, which one may."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from hami_scheduler_filter.ha.lease import Lease
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.ha.takeover import Takeover
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.notifier import Notifier

log = logging.getLogger(__name__)

_RETRY_PERIOD = 0.25
_RENEWALS_PER_DURATION = 6


class Leadership:
    """Competes for the Lease, and runs the takeover after each win. With no Lease, this replica always leads."""

    def __init__(self, takeover: Takeover, lease: Lease | None, connect: Callable[[str], Peer]) -> None:
        self._takeover, self._lease, self._connect = takeover, lease, connect
        self.leader: Peer | None = None  # This is set while another replica holds the Lease.
        self._closing_peers: set[asyncio.Task[None]] = set()
        self.is_leader = False  # This replica is elected and has finished the takeover.
        self.paused_reason = ""  # While this is set, even the leader places nothing.
        self.changes = Notifier()  # It notifies when `leader` or the pause changes, and when placing may have begun.
        self.on_started_leading: list[Callable[[], None]] = []  # These run before the first placement of each term.
        self._resigning, self._resigned = asyncio.Event(), asyncio.Event()

    def is_placing(self) -> bool:
        """True if this replica may place pods and prepare binds at this moment."""
        if not self.is_leader or self.paused_reason or self._resigning.is_set():
            return False
        return self._lease is None or self._lease.is_held

    def pause(self, reason: str) -> None:
        self.paused_reason = reason
        self.changes.notify()

    def resume(self) -> None:
        self.paused_reason = ""
        self.changes.notify()

    async def run(self) -> None:
        if (lease := self._lease) is None:
            await self._takeover.after_start()
            self._start_leading()
            return
        while True:  # The loop goes on after resigning, to learn where to forward calls until the process exits.
            observe_only = self._resigning.is_set() or not self._takeover.is_possible
            try:
                async with asyncio.timeout(lease.duration / 2):
                    won = await lease.acquire(observe_only=observe_only)
                self._connect_to_leader(lease.leader_address)
                if won:
                    await self._lead(lease)
            except (ApiError, TimeoutError) as error:
                log.warning("the lease: %r", error)
            if self._resigning.is_set():
                self._resigned.set()
            await asyncio.sleep(_RETRY_PERIOD)

    async def resign(self) -> None:
        """Hands over to a standby, which can then start without fencing."""
        if self._lease is not None:
            self._resigning.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._resigned.wait(), self._lease.duration / 2)

    def _connect_to_leader(self, address: str) -> None:
        """An empty address means that no other replica holds the Lease."""
        current_address = self.leader.address if self.leader else ""
        if address == current_address:
            return
        if self.leader:
            closing = asyncio.create_task(self.leader.close())
            self._closing_peers.add(closing)
            closing.add_done_callback(self._closing_peers.discard)
        self.leader = self._connect(address) if address else None
        self.changes.notify()

    async def _lead(self, lease: Lease) -> None:
        log.info("elected")
        taking_over = asyncio.create_task(self._take_over(lease))
        try:
            while not await self._resigns_within(lease.duration / _RENEWALS_PER_DURATION):
                if taking_over.done():
                    taking_over.result()  # This raises if the takeover failed.
                if not await self._renew(lease):
                    log.warning("lost the lease")
                    return
                self.changes.notify()  # If the Lease had lapsed, this renewal lets placing go on.
            taking_over.cancel()
            drained_at = None
            if self.is_leader and lease.is_held:
                drained_at = await self._takeover.drain()
            await lease.release(drained_at)
        finally:
            taking_over.cancel()
            self.is_leader = False
            self._takeover.step_down()

    async def _take_over(self, lease: Lease) -> None:
        await self._takeover.after_election(lease.drained_at)
        self._start_leading()

    def _start_leading(self) -> None:
        for listener in self.on_started_leading:
            listener()
        self.is_leader = True
        self.changes.notify()
        log.info("placing pods")

    async def _renew(self, lease: Lease) -> bool:
        """Returns False only if another replica has taken the Lease.

        A failed renewal does not end the term. Placing stops when the Lease lapses, and a later renewal is conditional,
        so it succeeds only if nobody else has led in between.
        """
        try:
            async with asyncio.timeout(lease.duration / 4):
                return await lease.renew()
        except (ApiError, TimeoutError) as error:
            log.warning("renewing the lease: %r", error)
            return True

    async def _resigns_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._resigning.wait(), seconds)
        return self._resigning.is_set()
