"""Checks that each component is ready, and that those which elect a leader have one."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from msgspec import field

from hami_cli.insight.output import Json
from hami_cli.status.findings import Findings
from hami_cli.status.workloads import ComponentPod, Release, Workload
from hami_sdk.kube.api import Api, path_of
from hami_sdk.model.objects import Model

_REQUIRED = ("scheduler-filter", "binder", "certifier")  # The chart's values can turn each of the others off.
_RUNBOOKS = {
    "webhook": "HamiWebhookDown",
    "scheduler-filter": "HamiNoLeader",
    "kube-scheduler": "HamiKubeSchedulerDown",
    "binder": "HamiBindsFailing",
    "certifier": "HamiCertificateNotRenewed",
}
_ROLE_LABEL = "hami.io/scheduler-role"  # The filter sets it to `leader` only while it places pods.
_CLOCK_TOLERANCE = timedelta(seconds=30)  # A Lease's time comes from another machine's clock.


class _LeaseSpec(Model):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class _Lease(Model):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


async def check_components(api: Api, release: Release, findings: Findings) -> list[Json]:
    leases = _leases(release)
    for component in dict.fromkeys([*_REQUIRED, *leases]):
        if release.workload(component) is None:
            findings.problem("components", f"{component} is not installed", _RUNBOOKS[component])
    rows = []
    for workload in release.workloads:
        name, pods = workload.component, release.pods_of(workload.component)
        ready = sum(not pod.why_not_ready for pod in pods)
        if why := _why_unwell(workload, pods, ready):
            findings.problem("components", f"{name} {why}", _RUNBOOKS.get(name, "HamiNodeClosed"))
        leader = None
        if name in leases:
            leader = await findings.attempt("leaders", _leader(api, leases[name]))
            if leader is not None and ready and (why := _why_not_leading(name, leader, pods, leases[name])):
                findings.problem("leaders", f"{name} {why}", _RUNBOOKS[name])
        versions = sorted({pod.spec.version for pod in pods} or {workload.spec.template.spec.version})
        rows.append({"name": name, "ready": ready, "desired": workload.desired, "versions": versions, "leader": leader})
    return rows


def _leases(release: Release) -> dict[str, str]:
    """Returns NAMESPACE/NAME of the Lease of each component that has one. The filter's flags name both."""
    leases = {}
    if workload := release.workload("scheduler-filter"):
        if workload.flag("leader-elect") == "true":
            namespace, name = (workload.flag(f"leader-elect-resource-{part}") for part in ("namespace", "name"))
            leases["scheduler-filter"] = f"{namespace}/{name}"
        if lease := workload.flag("kube-scheduler-lease"):
            leases["kube-scheduler"] = lease
    return leases


def _why_unwell(workload: Workload, pods: list[ComponentPod], ready: int) -> str:
    if not workload.desired:
        # A plugin may be on for cards that the cluster does not have, but with no agent no node can have any.
        if workload.component == "node-agent":
            return "runs on no node: none has the labels that the device plugins select"
        return "" if workload.is_daemon_set else "is scaled to 0"
    if ready >= workload.desired:
        return ""
    causes = Counter(pod.why_not_ready for pod in pods if pod.why_not_ready)
    if len(pods) < workload.desired:
        causes["missing"] = workload.desired - len(pods)
    listed = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
    return f"has {ready} of {workload.desired} pods ready ({listed})"


async def _leader(api: Api, lease: str) -> str:
    """Returns the name of the pod that holds the Lease, or an empty string."""
    namespace, _, name = lease.partition("/")
    path = path_of("leases", namespace, name, group="/apis/coordination.k8s.io/v1")
    spec = (await api.get(path, _Lease) or _Lease()).spec
    if not (spec.holder_identity and spec.renew_time):
        return ""
    ends = spec.renew_time + timedelta(seconds=spec.lease_duration_seconds)
    return spec.holder_identity.partition("_")[0] if datetime.now(UTC) < ends + _CLOCK_TOLERANCE else ""


def _why_not_leading(component: str, leader: str, pods: list[ComponentPod], lease: str) -> str:
    if not leader:
        return f"has no leader: nobody renews the Lease {lease}"
    pod = next((pod for pod in pods if pod.metadata.name == leader), None)
    if pod is None:
        return f"has no leader: the Lease {lease} is held by {leader}, which is not one of its running pods"
    if component == "scheduler-filter" and pod.metadata.labels.get(_ROLE_LABEL) != "leader":
        return f"places no pods: {leader} holds the Lease, and its log says what it waits for"
    return ""
