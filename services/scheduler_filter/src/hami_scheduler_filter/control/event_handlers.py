"""Passes the watches' events on to the scheduling state."""

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.pod_group import PodGroup
from hami_sdk.scheduling.state import SchedulingState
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
