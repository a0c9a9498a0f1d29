"""Compares what the driver measured on one card with what is booked there. It keeps no state and does no I/O.

Where a figure is not known, every result errs towards closing less memory and evicting nobody.
"""

from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from hami_scheduler_filter.usage.claim_groups import ClaimGroup, SharedClaim, Use, group_by_claim
from hami_sdk.proto.usage_report_pb2 import MeasuredCard, MeasuredPod
from hami_sdk.vendors.cards import Card, UnbookedMemory

MIN_UNBOOKED = 256  # Less than this, in MiB, is noise: a display server, or a context that the limiter does not count.
_MIN_OVERRUN, _MIN_OVERRUN_PART = 512, 0.1


class Overrun(NamedTuple):
    """A pod that is well over its share, or pods that are together over a claim that they share. Amounts are in MiB."""

    owner: str  # This is the UID of the pod or of the claim.
    uid: str  # This is the pod that would be evicted.
    share: int
    used: int
    freed: int  # The neighbours would gain this much from the eviction.
    started_by_us: bool
    claim: str = ""  # This is the name of the claim's charge.

    @property
    def excess(self) -> int:
        return self.used - self.share


class Assessment:
    """One card at one moment. Its figures are by *owner*: a pod, or a group of pods that share claims."""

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
        self.unused: dict[str, int] = {}  # This is what each owner that stays may still take of its share.
        self._groups: dict[str, ClaimGroup] = {}  # The key is the owner.
        self._promised = self._taken_or_promised = 0  # These count the pods that stay.
        if measured.is_partitioned or card.mode == "mig":
            return
        shares = {uid: usage.memory for uid, usage in card.usage_by_owner.items() if uid in bound}
        pods = {pod.uid: pod for pod in measured.pods if pod.uid in bound}  # The others have ended since the scan.
        groups = group_by_claim(shared, shares, pods)
        self._groups = {group.owner: group for group in groups}
        in_groups = {uid for group in groups for uid in group.pods}
        everyone = {uid: Use(share, 0) for uid, share in shares.items() if uid not in in_groups}
        without_share = 0
        for uid, pod in pods.items():
            if uid in everyone:
                everyone[uid] = Use(shares[uid], pod.memory)
                self._compare(pod, shares[uid])
            elif uid not in in_groups:
                self._add_unbooked(UnbookedMemory(pod.memory, "", pod.namespace, pod.name))
                without_share += pod.memory * (uid not in leaving)
        staying = {uid: use for uid, use in everyone.items() if uid not in leaving}
        beyond_unknown_claims = 0
        for group in groups:
            everyone[group.owner] = use = group.use()
            if len(group.claims) == 1:  # Of several claims, it is not known which is too small.
                claim = group.claims[0]
                self._add_unbooked(UnbookedMemory(use.excess, claim.uid, claim.namespace, claim.name))
            else:
                beyond_unknown_claims += use.excess
            if not (group.pods and all(uid in leaving for uid in group.pods)):
                those_staying = group.without(leaving)
                staying[group.owner] = those_staying.use()
                self._compare_group(those_staying)
        # Memory of unknown origin may well be a pod's own, as far as that fits its share.
        unknown = max(measured.unknown_memory - sum(use.unused for use in everyone.values()), 0)
        self._add_unbooked(UnbookedMemory(unknown + beyond_unknown_claims))
        self._add_unbooked(UnbookedMemory(measured.foreign_memory, process=measured.foreign_processes))

        self.unused = {owner: use.unused for owner, use in staying.items() if use.unused}
        self._promised = sum(use.share for use in staying.values())
        outside = without_share + unknown + measured.foreign_memory
        self._taken_or_promised = self._promised + sum(use.excess for use in staying.values()) + outside

    def pods_of(self, owner: str) -> Collection[str]:
        return self._groups[owner].pods if owner in self._groups else [owner]

    def _has_a_limit(self, share: int) -> bool:
        return 0 < share < self._card.memory  # A whole card has no share to exceed.

    def _compare(self, pod: MeasuredPod, share: int) -> None:
        if self._has_a_limit(share) and pod.memory > share:
            self._add_unbooked(UnbookedMemory(pod.memory - share, pod.uid, pod.namespace, pod.name))
            if _is_well_over(Use(share, pod.memory)):
                self.overruns.append(Overrun(pod.uid, pod.uid, share, pod.memory, pod.memory, pod.started_by_us))

    def _compare_group(self, group: ClaimGroup) -> None:
        """Only the pod that takes the most of the claims may be evicted. If it is spared, no other goes instead."""
        use = group.use()
        have_limits = all(map(self._has_a_limit, [use.share, *group.own_shares.values()]))
        if group.is_certain and have_limits and _is_well_over(use):
            largest = group.largest_user()
            rest = group.without([largest]).use()
            freed = use.used - max(rest.share, rest.used)  # The claims stay booked for the others.
            started_by_us = all(pod.started_by_us for pod in group.measured.values())
            claims = " and ".join(claim.name for claim in group.claims)
            self.overruns.append(Overrun(group.owner, largest, use.share, use.used, freed, started_by_us, claims))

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
        if not (are_to_blame or sum(each.freed for each in candidates) >= lacking):
            return None
        enough = (each for each in candidates if each.freed >= lacking)
        return next(enough, None) or max(candidates, key=lambda each: each.excess)


def _is_well_over(use: Use) -> bool:
    return use.excess >= max(_MIN_OVERRUN, use.share * _MIN_OVERRUN_PART)
