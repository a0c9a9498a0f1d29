"""Finds the chart's Deployments and DaemonSets, and their pods."""

from collections.abc import Iterable

from msgspec import field

from hami_cli.serve import SERVICES
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.paging import list_all
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Condition, Model, Object

_COMPONENT_LABEL = "app.kubernetes.io/component"
_COMPONENTS = (*SERVICES, "kube-scheduler")


class _Container(Model):
    image: str = ""
    args: tuple[str, ...] = ()


class _SecretSource(Model):
    secret_name: str = ""


class _Volume(Model):
    name: str
    secret: _SecretSource | None = None


class _PodSpec(Model):
    containers: tuple[_Container, ...]
    volumes: tuple[_Volume, ...] = ()
    node_name: str = ""

    @property
    def version(self) -> str:
        """This is the tag of the first container's image."""
        name = self.containers[0].image.partition("@")[0].rpartition("/")[2]
        return name.partition(":")[2] or "untagged"


class _Waiting(Model):
    reason: str = ""


class _State(Model):
    waiting: _Waiting | None = None


class _ContainerStatus(Model):
    state: _State = field(default_factory=_State)


class _PodStatus(Model):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class _Component(Object):
    @property
    def component(self) -> str:
        return self.metadata.labels[_COMPONENT_LABEL].removeprefix("hami-")


class ComponentPod(_Component, kw_only=True):
    """One pod of a workload."""

    spec: _PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)

    @property
    def why_not_ready(self) -> str:
        """This is what `kubectl get pods` would show, or an empty string for a pod that is ready."""
        status = self.status
        if any((each.type, each.status) == ("Ready", "True") for each in status.conditions):
            return ""
        for container in (*status.init_container_statuses, *status.container_statuses):
            if container.state.waiting:
                return container.state.waiting.reason
        return "not ready" if status.phase == "Running" else status.phase


class _Template(Model):
    spec: _PodSpec


class _WorkloadSpec(Model):
    template: _Template
    replicas: int | None = None  # A DaemonSet has none.


class _WorkloadStatus(Model):
    desired_number_scheduled: int = 0


class Workload(_Component, kw_only=True):
    """A Deployment or a DaemonSet."""

    spec: _WorkloadSpec
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)

    @property
    def is_daemon_set(self) -> bool:
        return self.spec.replicas is None

    @property
    def desired(self) -> int:
        return self.status.desired_number_scheduled if self.spec.replicas is None else self.spec.replicas

    def flag(self, name: str) -> str:
        """Returns the flag's last value, or an empty string. The chart writes each as --name=value."""
        pairs = (argument.partition("=") for argument in reversed(self.spec.template.spec.containers[0].args))
        return next((value for flag, _, value in pairs if flag == f"--{name}"), "")


class Release(Model):
    """All that the charts run in one namespace."""

    namespace: str
    workloads: list[Workload]
    pods: list[ComponentPod]  # Those that have ended or are stopping are left out.

    def workload(self, component: str) -> Workload | None:
        return next((workload for workload in self.workloads if workload.component == component), None)

    def pods_of(self, component: str) -> list[ComponentPod]:
        return [pod for pod in self.pods if pod.component == component]


async def find_release(api: Api, namespace: str) -> Release:
    """With no namespace, it looks in all. Raises HamiError."""
    selector = _selector(_COMPONENTS)
    workloads: list[Workload] = []
    try:
        for plural in ("deployments", "daemonsets"):
            path = path_of(plural, namespace, group="/apis/apps/v1")
            workloads += await list_all(api, path, Workload, labelSelector=selector)
    except ApiError as error:
        if error.status == 403 and not namespace:
            raise HamiError(f"{error}; name the release's namespace with -n") from error
        raise
    namespaces = sorted({workload.metadata.namespace for workload in workloads})
    if not namespaces:
        where = f"namespace {namespace}" if namespace else "any namespace"
        raise HamiError(f"none of the chart's workloads is in {where}")
    if len(namespaces) > 1:
        raise HamiError(f"there are releases in {', '.join(namespaces)}; choose one with -n")
    unfinished = "status.phase!=Succeeded,status.phase!=Failed"
    path = path_of("pods", namespaces[0])
    pods = await list_all(api, path, ComponentPod, labelSelector=selector, fieldSelector=unfinished)
    workloads.sort(key=lambda workload: (workload.is_daemon_set, _COMPONENTS.index(workload.component)))
    return Release(namespaces[0], workloads, [pod for pod in pods if not pod.metadata.deletion_timestamp])


def _selector(components: Iterable[str]) -> str:
    return f"{_COMPONENT_LABEL} in ({','.join(f'hami-{name}' for name in components)})"
