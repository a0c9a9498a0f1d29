"""Whether this replica may place pods now, and if not, which one may."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from hami_scheduler_filter.ha.lease import Lease
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.ha.takeover import Takeover
from hami_sdk.kube.api import ApiError

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_BIDS = 0.25
_RENEWALS_PER_DURATION = 6


class Leadership:
    def __init__(self, takeover: Takeover, lease: Lease | None, connect: Callable[[str], Peer]) -> None:
        self._takeover, self._lease, self._connect = takeover, lease, connect
        self.leader: Peer | None = None  # another replica that holds the lease
        self._hanging_up: set[asyncio.Task[None]] = set()
        self.is_leader = False  # elected, and done with the takeover
        self.paused_reason = ""  # why it must not place even so, if another scheduler is at work
        self.on_taking_office: list[Callable[[], None]] = []  # called before the first placement of each term
        self._resigning, self._resigned = asyncio.Event(), asyncio.Event()

    def is_placing(self) -> bool:
        willing = not (self.paused_reason or self._resigning.is_set())
        return self.is_leader and willing and (self._lease is None or self._lease.is_held)

    async def run(self) -> None:
        if (lease := self._lease) is None:
            await self._takeover.after_start()
            self._take_office()
            return
        while True:  # after resigning too, to learn where calls should go meanwhile
            try:
                async with asyncio.timeout(lease.seconds / 2):
                    won = await lease.acquire(only_look=self._resigning.is_set() or not self._takeover.is_possible)
                self._follow(lease.leader_address)
                if won:
                    await self._lead(lease)
            except (ApiError, TimeoutError) as error:
                log.warning("the lease: %r", error)
            if self._resigning.is_set():
                self._resigned.set()
            await asyncio.sleep(_SECONDS_BETWEEN_BIDS)

    async def resign(self) -> None:
        """Hands over to a standby, which can then start without fencing."""
        if self._lease is not None:
            self._resigning.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._resigned.wait(), self._lease.seconds / 2)

    def _follow(self, address: str) -> None:
        if self.leader and self.leader.address != address:
            self._hanging_up.add(task := asyncio.create_task(self.leader.close()))
            task.add_done_callback(self._hanging_up.discard)
            self.leader = None
        if address and not self.leader:
            self.leader = self._connect(address)

    async def _lead(self, lease: Lease) -> None:
        log.info("elected")
        preparing = asyncio.create_task(self._prepare(lease))
        try:
            while not await self._resigns_within(lease.seconds / _RENEWALS_PER_DURATION):
                if preparing.done():
                    preparing.result()
                if not await self._renew(lease):
                    log.warning("lost the lease")
                    return
            preparing.cancel()
            await lease.release(await self._takeover.drain() if self.is_leader and lease.is_held else None)
        finally:
            preparing.cancel()
            self.is_leader = False
            self._takeover.step_down()

    async def _prepare(self, lease: Lease) -> None:
        await self._takeover.after_election(lease.drained_at)
        self._take_office()

    def _take_office(self) -> None:
        for listener in self.on_taking_office:
            listener()
        self.is_leader = True
        log.info("placing pods")

    async def _renew(self, lease: Lease) -> bool:
        """A term outlives a lapse: a renewal is conditional, so it succeeds only if nobody has led in between."""
        try:
            async with asyncio.timeout(lease.seconds / 4):
                return await lease.renew()
        except (ApiError, TimeoutError) as error:
            log.warning("renewing the lease: %r", error)
            return True

    async def _resigns_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._resigning.wait(), seconds)
        return self._resigning.is_set()
