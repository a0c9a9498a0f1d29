"""The bound pods that hold cards, with what usage needs to know of each."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime

from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.engine.ledger.charge import Charge
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Metadata, Pod
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods
from hami_sdk.wire import keys

# A CronJob's Job is named for the minute since 1970 in which it was due. That is above any date written as 20270131.
_RUN_OF_A_CRON_JOB = re.compile(r"(.+)-(?:2[5-9]|[3-9][0-9])[0-9]{6}")


class DevicePod(Struct, gc=False):
    """A bound pod that holds cards."""

    running: RunningPod
    workload: str
    bound_at: int  # This is a Unix time. It follows from the pod alone, so every replica has the same.
    # If all of its cards are those of claims that other pods may name too, this has their names.
    claims: str = ""

    @property
    def ref(self) -> Ref:
        return Ref(self.running.namespace, self.running.name, self.running.uid)


class DevicePods:
    """Follows the cluster cache, after the scheduling state has."""

    def __init__(self, cache: ClusterCache, running_pods: RunningPods) -> None:
        self._cache, self._running_pods = cache, running_pods
        self.by_uid: dict[str, DevicePod] = {}
        self.terminating: set[str] = set()  # These UIDs include the pods that we have evicted just now.
        self.on_put: list[Callable[[DevicePod], None]] = []
        self.on_gone: list[Callable[[DevicePod], None]] = []
        cache.on_bound.append(self._put)
        cache.on_gone.append(lambda pod: self._drop(pod.uid))

    def shared_claims(self) -> Iterator[tuple[DevicePod, Charge]]:
        """A claim that several pods use is booked under its own name. Each is given here as if it were a pod."""
        claims, charges = self._cache.claims, self._cache.ledger.charges
        if claims is None:
            return
        for state in list(claims.by_key.values()):
            meta = state.claim.metadata
            if charge := charges.get(meta.uid):
                users = filter(None, (claims.pods.get(consumer.uid) for consumer in state.claim.status.reserved_for))
                if bound_at := [_bound_at(pod) for pod in users if pod.spec.node_name]:
                    running = RunningPod(meta.namespace, "", meta.uid, charge.node, priority=0)
                    yield DevicePod(running, f"ResourceClaim/{meta.name}", min(bound_at), meta.name), charge

    def _put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if (charge := self._cache.ledger.charges.get(uid)) is None:
            self._drop(uid)
            return
        if pod.metadata.deletion_timestamp:
            self.terminating.add(uid)
        running, claims = self._running_pods.by_uid[uid], _named_claims(pod, charge) if pod.spec.resource_claims else ""
        self.by_uid[uid] = DevicePod(running, workload_of(pod.metadata), _bound_at(pod), claims)
        for listener in self.on_put:
            listener(self.by_uid[uid])

    def _drop(self, uid: str) -> None:
        self.terminating.discard(uid)
        if pod := self.by_uid.pop(uid, None):
            for listener in self.on_gone:
                listener(pod)


def workload_of(meta: Metadata) -> str:
    """Returns a name such as `Deployment/chat`. It follows from the pod alone, with no call to the API server."""
    if (owner := meta.controller) is None:
        return f"Pod/{meta.name}"
    template_hash = f"-{meta.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(template_hash):
        return f"Deployment/{owner.name.removesuffix(template_hash)}"
    if owner.kind == "Job" and (run := _RUN_OF_A_CRON_JOB.fullmatch(owner.name)):
        return f"CronJob/{run[1]}"
    return f"{owner.kind}/{owner.name}"[:320]


def _bound_at(pod: Pod) -> int:
    def unix_time(timestamp: str | None) -> int:
        return int(datetime.fromisoformat(timestamp).timestamp()) if timestamp else 0

    created, written = unix_time(pod.metadata.creation_timestamp), pod.metadata.annotations.get(keys.BIND_TIME, "")
    if re.fullmatch(r"[0-9]{1,10}", written):
        return max(int(written), created)  # A manifest may have been copied with an old pod's annotations.
    scheduled = next((each.last_transition_time for each in pod.status.conditions if each.type == "PodScheduled"), None)
    return unix_time(scheduled or pod.status.start_time) or created


def _named_claims(pod: Pod, charge: Charge) -> str:
    names = sorted(claim.resource_claim_name for claim in pod.spec.resource_claims)
    return ",".join(names) if all(names) and all(each.is_of_claim for each in charge.allocations) else ""
