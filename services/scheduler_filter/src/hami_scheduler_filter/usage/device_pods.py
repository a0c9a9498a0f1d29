"""The bound pods that hold cards, with what usage needs to know of each."""

import re
import sys

from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Metadata, Pod
from hami_sdk.scheduling.victims.running_pods import Exemptions, RunningPod, RunningPods

# A CronJob's Job is named for the minute since 1970 in which it was due. That is above any date written as 20270131.
_RUN_OF_A_CRON_JOB = re.compile(r"(.+)-(?:2[5-9]|[3-9][0-9])[0-9]{6}")


class DevicePod(Struct, gc=False):
    """A bound pod that holds cards."""

    running: RunningPod
    workload: str

    @property
    def ref(self) -> Ref:
        return Ref(self.running.namespace, self.running.name, self.running.uid)


class DevicePods:
    """Follows the cluster cache, after the scheduling state has."""

    def __init__(self, cache: ClusterCache, running_pods: RunningPods, exemptions: Exemptions) -> None:
        self._cache, self._running_pods, self._exemptions = cache, running_pods, exemptions
        self.by_uid: dict[str, DevicePod] = {}
        self.terminating: set[str] = set()  # These UIDs include the pods that we have evicted just now.
        cache.on_bound.append(self._put)
        cache.on_gone.append(lambda pod: self._drop(pod.uid))

    def find(self, uid: str) -> DevicePod | None:
        """Unlike `by_uid`, it also finds a pod that is charged nothing because it shares all its claims."""
        if uid in self.by_uid or uid not in self._cache.bound or not self._cache.claims:
            return self.by_uid.get(uid)
        pod = self._cache.claims.pods.get(uid)
        return DevicePod(RunningPod.of(pod, self._exemptions), workload_of(pod.metadata)) if pod else None

    def cards_of(self, uid: str) -> set[str]:
        """Returns the ids of the pod's cards, with those of the claims that it shares."""
        cards, claims = {each.card_id for each in self._cache.ledger.charges[uid].allocations}, self._cache.claims
        if claims and (pod := claims.pods.get(uid)):
            cards.update(share.card for _, grant in claims.grants_shared_by(pod) for share in grant.shares)
        return cards

    def _put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.metadata.deletion_timestamp:
            self.terminating.add(uid)
        if uid in self._cache.ledger.charges:
            self.by_uid[uid] = DevicePod(self._running_pods.by_uid[uid], workload_of(pod.metadata))
        else:
            self.by_uid.pop(uid, None)

    def _drop(self, uid: str) -> None:
        self.terminating.discard(uid)
        self.by_uid.pop(uid, None)


def workload_of(meta: Metadata) -> str:
    """Returns a name such as `Deployment/chat`. It follows from the pod alone, with no call to the API server."""
    return sys.intern(_workload_name(meta))  # All of a workload's pods then share one string.


def _workload_name(meta: Metadata) -> str:
    if (owner := meta.controller) is None:
        return f"Pod/{meta.name}"
    template_hash = f"-{meta.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(template_hash):
        return f"Deployment/{owner.name.removesuffix(template_hash)}"
    if owner.kind == "Job" and (run := _RUN_OF_A_CRON_JOB.fullmatch(owner.name)):
        return f"CronJob/{run[1]}"
    return f"{owner.kind}/{owner.name}"[:320]
