"""The objects that own pods, such as Deployments and Jobs, and whether each has all the pods that it wants."""

import re
from typing import NamedTuple

from msgspec import field

from hami_sdk.model.objects import Condition, Model, Object, Pod

VALID_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class Controller(Object):
    """An object that owns pods or other controllers. Of a custom kind, only the metadata is known."""

    @property
    def template(self) -> Pod | None:
        return None

    @property
    def pod_labels(self) -> dict[str, str]:
        """Everything that it owns has these labels."""
        return {}

    @property
    def missing_pods(self) -> int:
        """The number of pods that it is trying to create."""
        return 0

    @property
    def why_idle(self) -> str:
        """Why it wants no pods now, if that is known."""
        return ""

    @property
    def has_ended(self) -> bool:
        return False


class _Selector(Model):
    match_labels: dict[str, str] = {}


class _Spec(Model):
    template: Pod = field(default_factory=Pod)
    selector: _Selector = field(default_factory=_Selector)
    replicas: int = 1
    pod_management_policy: str = ""
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False


class _Status(Model):
    replicas: int = 0
    ready_replicas: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    active: int = 0
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class _BuiltIn(Controller):
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def template(self) -> Pod:
        return self.spec.template

    @property
    def pod_labels(self) -> dict[str, str]:
        return self.spec.selector.match_labels

    @property
    def why_idle(self) -> str:
        return "" if self.spec.replicas else "it is scaled to 0"


class _ReplicaSet(_BuiltIn):
    @property
    def missing_pods(self) -> int:
        return max(self.spec.replicas - self.status.replicas, 0)


class _StatefulSet(_ReplicaSet):
    @property
    def missing_pods(self) -> int:
        is_ordered = self.spec.pod_management_policy == "OrderedReady"
        waits_for_its_last_pod = is_ordered and self.status.ready_replicas < self.status.replicas
        return 0 if waits_for_its_last_pod else super().missing_pods


class _DaemonSet(_BuiltIn):
    @property
    def missing_pods(self) -> int:
        return max(self.status.desired_number_scheduled - self.status.current_number_scheduled, 0)


class _Job(_BuiltIn):
    @property
    def missing_pods(self) -> int:
        spec, status = self.spec, self.status
        if spec.completions is None:  # The pods share a queue of work, which is done once one of them succeeds.
            wanted = 0 if status.succeeded else spec.parallelism
        else:
            wanted = min(spec.parallelism, spec.completions - status.succeeded)
        return 0 if self.why_idle else max(wanted - status.active, 0)

    @property
    def why_idle(self) -> str:
        if self.has_ended:
            return "it has ended"
        return "it is suspended" if self.spec.suspend else ""

    @property
    def has_ended(self) -> bool:
        final = ("Failed", "FailureTarget", "Complete", "SuccessCriteriaMet")
        return any(each.type in final and each.status == "True" for each in self.status.conditions)


class _CronJobSpec(Model):
    job_template: _Job = field(default_factory=_Job)
    suspend: bool = False


class _CronJob(Controller):
    spec: _CronJobSpec = field(default_factory=_CronJobSpec)

    @property
    def template(self) -> Pod:
        return self.spec.job_template.template

    @property
    def why_idle(self) -> str:
        return "it is suspended" if self.spec.suspend else "it is not due"


class Kind(NamedTuple):
    """A kind of controller that the filter may read."""

    name: str
    api_version: str
    shape: type[Controller] = Controller
    short_name: str = ""
    owns: str = ""  # This is the kind of controller through which it runs its pods.

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def path(self) -> str:
        return f"/apis/{self.api_version}"


BUILT_IN_KINDS = {
    kind.name: kind
    for kind in (
        Kind("Deployment", "apps/v1", _BuiltIn, "deploy", owns="ReplicaSet"),
        Kind("ReplicaSet", "apps/v1", _ReplicaSet, "rs"),
        Kind("StatefulSet", "apps/v1", _StatefulSet, "sts"),
        Kind("DaemonSet", "apps/v1", _DaemonSet, "ds"),
        Kind("Job", "batch/v1", _Job),
        Kind("CronJob", "batch/v1", _CronJob, "cj", owns="Job"),
    )
}
# These stand between other custom kinds and their pods: a RayJob's, a TrainJob's and an InferenceService's.
INTERMEDIATE_KINDS = (
    Kind("RayCluster", "ray.io/v1"),
    Kind("JobSet", "jobset.x-k8s.io/v1alpha2"),
    *(Kind(name, "serving.knative.dev/v1") for name in ("Service", "Configuration", "Revision")),
)
_SHORT_NAMES = {
    **{kind.short_name: kind.name for kind in BUILT_IN_KINDS.values() if kind.short_name},
    "isvc": "InferenceService",
    "ksvc": "Service",
    "lws": "LeaderWorkerSet",
    "vcjob": "Job.batch.volcano.sh",
    "wf": "Workflow",
}


def is_kind(typed: str, kind: str, api_version: str) -> bool:
    """True if kubectl would take the word for that kind, as it takes `deploy`, `jobs` or `job.batch`."""
    word, _, group = _SHORT_NAMES.get(typed.lower(), typed).lower().partition(".")
    own_group, _, version = api_version.rpartition("/")
    return word in (kind.lower(), f"{kind.lower()}s") and group in ("", own_group, f"{version}.{own_group}")


def built_in_kind(typed: str) -> Kind | None:
    return next((kind for kind in BUILT_IN_KINDS.values() if is_kind(typed, kind.name, kind.api_version)), None)
