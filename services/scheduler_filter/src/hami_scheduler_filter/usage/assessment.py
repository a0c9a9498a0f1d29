"""Compares what the driver measured on one card with what is booked there. It keeps no state and does no I/O.

Where a figure is not known, every result errs towards closing less memory and evicting nobody.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from hami_sdk.proto.usage_report_pb2 import MeasuredCard
from hami_sdk.vendors.cards import Card, UnbookedMemory

MIN_UNBOOKED = 256  # Less than this, in MiB, is noise: a display server, or a context that the limiter does not count.
_MIN_OVERRUN, _MIN_OVERRUN_PART = 512, 0.1


class Overrun(NamedTuple):
    """A pod that is well over its share. Amounts are in MiB."""

    uid: str
    share: int
    used: int
    started_by_us: bool

    @property
    def excess(self) -> int:
        return self.used - self.share


class Assessment:
    """One card at one moment."""

    def __init__(self, card: Card, measured: MeasuredCard, bound: Container[str], leaving: Container[str]) -> None:
        """`bound` has the UIDs of the bound pods, and `leaving` of those that are terminating."""
        self._card, self._measured = card, measured
        self.unbooked: list[UnbookedMemory] = []
        self.overruns: list[Overrun] = []
        self.has_shared_claim = False  # If True, a pod there uses a DRA claim that is booked for another owner.
        self.unused: dict[str, int] = {}  # This is what each pod that stays may still take of its share.
        self._promised = self._taken_or_promised = 0  # These count the pods that stay.
        if measured.is_partitioned or card.mode == "mig":
            return
        shares = {uid: usage.memory for uid, usage in card.usage_by_owner.items() if uid in bound}
        used = dict.fromkeys(shares, 0)
        unassigned = measured.unknown_memory
        for pod in measured.pods:
            if pod.uid not in bound:  # It has ended since the scan.
                continue
            share = shares.get(pod.uid)
            if share is None and pod.has_share:
                self.has_shared_claim, unassigned = True, unassigned + pod.memory
                continue
            if share is None:
                self._add_unbooked(UnbookedMemory(pod.memory, "", pod.namespace, pod.name))
                self._taken_or_promised += pod.memory * (pod.uid not in leaving)
                continue
            used[pod.uid] = pod.memory
            if 0 < share < card.memory and pod.memory > share:  # A whole card has no share to exceed.
                self._add_unbooked(UnbookedMemory(pod.memory - share, pod.uid, pod.namespace, pod.name))
                if pod.memory - share >= max(_MIN_OVERRUN, share * _MIN_OVERRUN_PART):
                    self.overruns.append(Overrun(pod.uid, share, pod.memory, pod.started_by_us))
        unused = {uid: share - used[uid] for uid, share in shares.items() if share > used[uid]}
        self.unused = {uid: memory for uid, memory in unused.items() if uid not in leaving}
        # Memory that is not known to be a certain owner's may well be within some booking, as far as it fits.
        booked_for_others = card.used_memory - sum(shares.values()) if self.has_shared_claim else 0
        unknown = max(unassigned - sum(unused.values()) - booked_for_others, 0)
        self._add_unbooked(UnbookedMemory(unknown))
        self._add_unbooked(UnbookedMemory(measured.foreign_memory, process=measured.foreign_processes))
        staying = [uid for uid in shares if uid not in leaving]
        self._promised = sum(shares[uid] for uid in staying)
        self._taken_or_promised += (
            sum(max(shares[uid], used[uid]) for uid in staying) + unknown + measured.foreign_memory
        )

    def _add_unbooked(self, unbooked: UnbookedMemory) -> None:
        if unbooked.memory >= MIN_UNBOOKED:
            self.unbooked.append(unbooked)

    @property
    def shortfall(self) -> int:
        """The MiB of the pods' shares that they can no longer get. It is 0 if that is not known for certain."""
        card, measured = self._card, self._measured
        # Where memory is oversubscribed, no pod was promised that all of its share is there.
        if not (measured.is_exact and measured.memory >= max(card.memory, card.used_memory)):
            return 0
        return max(min(self._taken_or_promised - measured.memory, sum(self.unused.values())), 0)

    def victim(self, candidates: Sequence[Overrun]) -> Overrun | None:
        """Returns the candidate to evict now, if any. Of those that would each be enough, it is the first."""
        if not (candidates and self.shortfall):
            return None
        lacking = self._taken_or_promised - self._measured.memory
        # Other causes may be so large that these pods are not to blame, and that their end would not be enough.
        never_promised = self._measured.memory - self._promised
        are_to_blame = sum(each.excess for each in candidates) > never_promised
        if not (are_to_blame or sum(each.used for each in candidates) >= lacking):
            return None
        enough = (each for each in candidates if each.used >= lacking)
        return next(enough, None) or max(candidates, key=lambda each: each.excess)
