"""Pods that share a DRA claim have one limit, so what they use of a card is judged together. Amounts are in MiB."""

from collections.abc import Collection, Container, Mapping, Sequence
from typing import NamedTuple

from hami_sdk.proto.usage_report_pb2 import MeasuredPod


class SharedClaim(NamedTuple):
    """A claim on one card that is charged to no single pod."""

    uid: str
    namespace: str
    name: str  # This is its charge's name, as in `resourceclaim/shared`.
    memory: int
    pods: Collection[str]  # These are its consumers' UIDs.


class Use(NamedTuple):
    """What is used of a share."""

    share: int
    used: int

    @property
    def excess(self) -> int:
        return max(self.used - self.share, 0)

    @property
    def unused(self) -> int:
        return max(self.share - self.used, 0)


class ClaimGroup(NamedTuple):
    """Claims with their pods. The driver gives one figure for a pod, whichever of its claims and shares it uses."""

    claims: Sequence[SharedClaim]
    pods: Collection[str]
    own_shares: Mapping[str, int]  # The key of this and the next is a pod's UID.
    measured: Mapping[str, MeasuredPod]
    is_certain: bool  # It is False if a pod may be using a claim that is not known to be its own.

    @property
    def owner(self) -> str:
        return min((claim.uid for claim in self.claims), default="")

    def use(self) -> Use:
        share = sum(claim.memory for claim in self.claims) + sum(self.own_shares.values())
        return Use(share, sum(pod.memory for pod in self.measured.values()))

    def without(self, gone: Container[str]) -> "ClaimGroup":
        pods = [uid for uid in self.pods if uid not in gone]
        return _group(self.claims, pods, self.own_shares, self.measured, is_certain=self.is_certain)

    def largest_user(self) -> str:
        """Returns the pod that uses the most beyond any share of its own."""
        return max(sorted(self.measured), key=lambda uid: self.measured[uid].memory - self.own_shares.get(uid, 0))


def group_by_claim(
    claims: Sequence[SharedClaim], shares: Mapping[str, int], measured: Mapping[str, MeasuredPod]
) -> list[ClaimGroup]:
    """Claims that have a pod in common are in one group. `shares` and `measured` are by the pod's UID."""
    consumers = {uid for claim in claims for uid in claim.pods}
    unexplained = {uid for uid, pod in measured.items() if pod.has_share and uid not in shares and uid not in consumers}
    if unexplained:  # Our view of the claims lags behind the node's.
        return [_group(claims, consumers | unexplained, shares, measured, is_certain=False)]
    linked: list[tuple[list[SharedClaim], set[str]]] = []
    for claim in claims:
        joined, pods, others = [claim], set(claim.pods), []
        for its_claims, its_pods in linked:
            if its_pods.isdisjoint(claim.pods):
                others.append((its_claims, its_pods))
            else:
                joined, pods = its_claims + joined, its_pods | pods
        linked = [*others, (joined, pods)]
    return [_group(joined, pods, shares, measured, is_certain=True) for joined, pods in linked]


def _group(
    claims: Sequence[SharedClaim],
    pods: Collection[str],
    shares: Mapping[str, int],
    measured: Mapping[str, MeasuredPod],
    *,
    is_certain: bool,
) -> ClaimGroup:
    own_shares = {uid: shares[uid] for uid in pods if uid in shares}
    return ClaimGroup(claims, pods, own_shares, {uid: measured[uid] for uid in pods if uid in measured}, is_certain)
