"""Leader election: it says whether this replica may place pods now, and if not, which one may."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.ha.heartbeat import Heartbeat
from hami_scheduler_filter.ha.lease import Lease
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.ha.takeover import Takeover
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.notifier import Notifier

log = logging.getLogger(__name__)

_RETRY_PERIOD = 0.25
_RENEWALS_PER_DURATION = 6
_TIMEOUTS_PER_DURATION = 4
_MAX_SECONDS_OF_FAILED_LISTS = 10


class Leadership:
    """Competes for the Lease, and takes over after each win. With only a heartbeat, this replica always leads."""

    def __init__(
        self, cache: ClusterCache, takeover: Takeover, lease: Lease | Heartbeat, connect: Callable[[str], Peer]
    ) -> None:
        self._cache, self._takeover, self._lease, self._connect = cache, takeover, lease, connect
        self.leader: Peer | None = None  # This is set while another replica holds the Lease.
        self._closing_peers: set[asyncio.Task[None]] = set()
        self._has_taken_over = False
        self.paused_reason = ""  # While this is set, even the leader places nothing.
        self.changes = Notifier()  # It notifies when `leader` or the pause changes, and when placing may have begun.
        self.on_started_leading: list[Callable[[], None]] = []  # These run before the first placement of each term.
        self._resigning, self._resigned = asyncio.Event(), asyncio.Event()
        cache.on_current.append(self.changes.notify)
        lease.on_gap.append(self._distrust_watches)

    @property
    def is_leader(self) -> bool:
        """True if this replica is elected, has finished the takeover, and has renewed the Lease in time."""
        if not self._has_taken_over:
            return False
        return self._lease.is_held if isinstance(self._lease, Lease) else self._lease.is_reachable

    @property
    def is_cut_off(self) -> bool:
        """True if the API server has been out of reach for so long that callers should go to another replica."""
        return not self._lease.is_reachable or (isinstance(self._lease, Heartbeat) and self._cannot_list())

    def is_placing(self) -> bool:
        """True if this replica may place pods and prepare binds at this moment."""
        return self.is_leader and self._cache.is_current and not (self.paused_reason or self._resigning.is_set())

    def _cannot_list(self) -> bool:
        return asyncio.get_running_loop().time() - self._cache.failing_since > _MAX_SECONDS_OF_FAILED_LISTS

    def _distrust_watches(self) -> None:
        """A watch's connection can outlive its API server, if a proxy is in between or the machine has died."""
        if self._cache.synced.is_set():
            self._cache.restart()

    def pause(self, reason: str) -> None:
        self.paused_reason = reason
        self.changes.notify()

    def resume(self) -> None:
        self.paused_reason = ""
        self.changes.notify()

    async def run(self) -> None:
        if isinstance(self._lease, Lease):
            await self._compete(self._lease)
        else:
            await asyncio.gather(self._lease.run(), self._lead_alone())

    async def _lead_alone(self) -> None:
        await self._takeover.after_start()
        self._start_leading()

    async def _compete(self, lease: Lease) -> None:
        while True:  # The loop goes on after resigning, to learn where to forward calls until the process exits.
            # A replica that could not lead at once must not take the Lease from one that could.
            observe_only = self._resigning.is_set() or not self._cache.synced.is_set() or self._cannot_list()
            try:
                async with asyncio.timeout(lease.duration / _TIMEOUTS_PER_DURATION):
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
        if isinstance(self._lease, Lease):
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
                if self._cannot_list():
                    log.warning("giving up the lease, because the cluster cannot be listed")
                    break
                if taking_over.done():
                    taking_over.result()  # This raises if the takeover failed.
                if not await self._renew(lease):
                    log.warning("lost the lease")
                    return
            taking_over.cancel()
            drained_at = None
            if self.is_leader and self._resigning.is_set():
                drained_at = await self._takeover.drain()
            async with asyncio.timeout(lease.duration / _TIMEOUTS_PER_DURATION):
                await lease.release(drained_at)
        finally:
            taking_over.cancel()
            self._has_taken_over = False
            self._takeover.step_down()

    async def _take_over(self, lease: Lease) -> None:
        await self._takeover.after_election(lease.drained_at)
        self._start_leading()

    def _start_leading(self) -> None:
        for listener in self.on_started_leading:
            listener()
        self._has_taken_over = True
        self.changes.notify()
        log.info("placing pods")

    async def _renew(self, lease: Lease) -> bool:
        """Tries until the Lease lapses, as client-go does. Returns False if the term is over."""
        while lease.is_held:
            try:
                async with asyncio.timeout(lease.duration / _TIMEOUTS_PER_DURATION):
                    is_renewed = await lease.renew()
                self.changes.notify()  # If the Lease lapsed during this call, placing can now go on.
                return is_renewed
            except (ApiError, TimeoutError) as error:
                log.warning("renewing the lease: %r", error)
                self._distrust_watches()
            if await self._resigns_within(_RETRY_PERIOD):
                return True
        return False

    async def _resigns_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._resigning.wait(), seconds)
        return self._resigning.is_set()
