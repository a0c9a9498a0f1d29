"""Compares what the driver measured on one card with what is booked there. It keeps no state and does no I/O.

Where a figure is not known, every result errs towards closing less memory and evicting nobody.
"""

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from hami_sdk.proto.usage_report_pb2 import MeasuredCard, MeasuredPod
from hami_sdk.vendors.cards import Card, UnbookedMemory

MIN_UNBOOKED = 256  # Less than this, in MiB, is noise: a display server, or a context that the limiter does not count.
_MIN_OVERRUN, _MIN_OVERRUN_PART = 512, 0.1
_SHARED_CLAIMS = ""  # Under this UID, the claims that pods share count together, like one pod that is never evicted.


class Overrun(NamedTuple):
    """A pod that is well over its share. Amounts are in MiB."""

    uid: str
    share: int
    used: int
    started_by_us: bool

    @property
    def excess(self) -> int:
        return self.used - self.share


class SharedClaim(NamedTuple):
    """A claim on one card that is charged to no single pod."""

    uid: str
    namespace: str
    name: str  # This is its charge's name, as in `resourceclaim/shared`.
    memory: int
    pods: Collection[str]  # These are its consumers' UIDs.


class Assessment:
    """One card at one moment."""

    def __init__(
        self,
        card: Card,
        measured: MeasuredCard,
        bound: Container[str],
        leaving: Container[str],
        shared: Sequence[SharedClaim],
    ) -> None:
        """`bound` and `leaving` have the UIDs of pods."""
        self._card, self._measured = card, measured
        self.shared_claims = shared
        self.unbooked: list[UnbookedMemory] = []
        self.overruns: list[Overrun] = []
        self.unused: dict[str, int] = {}  # This is what each pod that stays may still take of its share.
        self._promised = self._taken_or_promised = 0  # These count the pods that stay.
        if measured.is_partitioned or card.mode == "mig":
            return
        shares = {uid: usage.memory for uid, usage in card.usage_by_owner.items() if uid in bound}
        # The figure of a pod that has a share of its own beside a shared claim does not tell the two apart.
        claimed = sum(claim.memory + sum(shares.pop(uid, 0) for uid in claim.pods) for claim in shared)
        used, without_share = dict.fromkeys([*shares, _SHARED_CLAIMS], 0), 0
        for pod in measured.pods:
            if pod.uid in shares:
                used[pod.uid] = pod.memory
                self._compare(pod, shares[pod.uid])
            elif pod.uid in bound and pod.has_share:
                used[_SHARED_CLAIMS] += pod.memory
            elif pod.uid in bound:  # Otherwise it has ended since the scan.
                self._add_unbooked(UnbookedMemory(pod.memory, "", pod.namespace, pod.name))
                without_share += pod.memory * (pod.uid not in leaving)
        shares[_SHARED_CLAIMS] = claimed
        unused = {uid: share - used[uid] for uid, share in shares.items() if share > used[uid]}
        # Memory of unknown origin may well be a pod's own, as far as that fits its share.
        unknown = max(measured.unknown_memory - sum(unused.values()), 0)
        beyond_claims = max(used[_SHARED_CLAIMS] - claimed, 0)
        if len(shared) == 1:  # Of several claims, it is not known which is too small.
            self._add_unbooked(UnbookedMemory(beyond_claims, shared[0].uid, shared[0].namespace, shared[0].name))
            beyond_claims = 0
        self._add_unbooked(UnbookedMemory(unknown + beyond_claims))
        self._add_unbooked(UnbookedMemory(measured.foreign_memory, process=measured.foreign_processes))

        staying = [uid for uid in shares if uid not in leaving]
        self.unused = {uid: unused[uid] for uid in staying if uid in unused}
        self._promised = sum(shares[uid] for uid in staying)
        outside = without_share + unknown + measured.foreign_memory
        self._taken_or_promised = sum(max(shares[uid], used[uid]) for uid in staying) + outside

    def _compare(self, pod: MeasuredPod, share: int) -> None:
        if 0 < share < self._card.memory and pod.memory > share:  # A whole card has no share to exceed.
            self._add_unbooked(UnbookedMemory(pod.memory - share, pod.uid, pod.namespace, pod.name))
            if pod.memory - share >= max(_MIN_OVERRUN, share * _MIN_OVERRUN_PART):
                self.overruns.append(Overrun(pod.uid, share, pod.memory, pod.started_by_us))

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
