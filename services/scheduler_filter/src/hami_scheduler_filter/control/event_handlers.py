"""Passes the watches' events on to the scheduling state."""

from collections.abc import Callable
from typing import Any

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.objects import Object
from hami_sdk.model.pod_group import PodGroup
from hami_sdk.model.storage import PersistentVolume, PersistentVolumeClaim
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.kueue import Workload
from hami_sdk.scheduling.victims.running_pods import DisruptionBudget

POD_GROUPS_API = "/apis/scheduling.x-k8s.io/v1alpha1"


def follow_pods(cache: ClusterCache, state: SchedulingState) -> None:
    cache.on_unbound.append(lambda pod: state.put_unbound_pod(pod, loop_time()))
    cache.on_bound.append(lambda pod: state.put_bound_pod(pod, loop_time()))
    cache.on_gone.append(lambda pod: state.drop_pod(pod.uid))


def watch_pod_groups(api: Api, state: SchedulingState) -> Watch[PodGroup]:
    def put(group: PodGroup) -> None:
        state.gangs.put_pod_group(group.key, group.spec.min_member)

    def drop(group: Ref) -> None:
        state.gangs.drop_pod_group(f"{group.namespace}/{group.name}")

    return Watch(api, path_of("podgroups", group=POD_GROUPS_API), PodGroup, put, drop)


def watch_disruption_budgets(api: Api, state: SchedulingState) -> Watch[DisruptionBudget]:
    def put(budget: DisruptionBudget) -> None:
        state.running_pods.put_budget(budget)
        state.queue.advance_generation()

    def drop(budget: Ref) -> None:
        state.running_pods.drop_budget(budget.namespace, budget.name)
        state.queue.advance_generation()

    return Watch(api, path_of("poddisruptionbudgets", group="/apis/policy/v1"), DisruptionBudget, put, drop)


def watch_kueue_workloads(api: Api, state: SchedulingState) -> list[Watch[Workload]]:
    """Kueue serves one or both of the versions, and neither if it is not installed."""
    kueue = state.running_pods.kueue

    def put(workload: Workload) -> None:
        kueue.put_workload(workload)
        state.queue.advance_generation()

    def drop(workload: Ref) -> None:
        kueue.drop_workload(workload.namespace, workload.name)
        state.queue.advance_generation()

    paths = [path_of("workloads", group=f"/apis/kueue.x-k8s.io/{version}") for version in ("v1beta2", "v1beta1")]
    watches = [Watch(api, path, Workload, put, drop) for path in paths]
    kueue.has_read_workloads = lambda: all(watch.synced.is_set() or watch.kind_is_missing for watch in watches)
    for watch in watches:
        watch.on_listed.append(state.queue.advance_generation)
    return watches


def watch_namespaces(api: Api, ledger: Ledger, on_change: Callable[[], None]) -> Watch[Object]:
    """Pods' affinity rules and Queues select namespaces by their labels."""
    labels = ledger.pods.namespace_labels

    def put(namespace: Object) -> None:
        if labels.get(namespace.metadata.name) != namespace.metadata.labels:
            labels[namespace.metadata.name] = namespace.metadata.labels
            on_change()

    def drop(namespace: Ref) -> None:
        del labels[namespace.name]
        on_change()

    return Watch(api, path_of("namespaces"), Object, put, drop)


def watch_volumes(api: Api, ledger: Ledger) -> list[Watch[Any]]:
    """Only the model of kube-scheduler's rules reads these, so no placement waits for them."""
    volumes = ledger.volumes

    def drop_claim(claim: Ref) -> None:
        volumes.drop_claim(claim.namespace, claim.name)

    def drop_volume(volume: Ref) -> None:
        volumes.drop_volume(volume.name)

    return [
        Watch(api, path_of("persistentvolumeclaims"), PersistentVolumeClaim, volumes.put_claim, drop_claim),
        Watch(api, path_of("persistentvolumes"), PersistentVolume, volumes.put_volume, drop_volume),
    ]
