"""The ReplicaSet and disruption controllers, and the readiness that a kubelet reports, on simulated time."""

import math
from collections import Counter

from hami_sdk.kube.api import ApiError
from tests.faults.world import key_of
from tests.support.virtual_time import outside

READY = [{"type": "Ready", "status": "True"}]


def owned_by(name, kind="ReplicaSet"):
    return [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}]


def is_running(pod):
    return not pod["metadata"].get("deletionTimestamp") and pod["status"]["phase"] not in ("Succeeded", "Failed")


def is_ready(pod):
    return is_running(pod) and pod["status"].get("conditions") == READY


def _workload(pod):
    return next((owner["name"] for owner in pod["metadata"].get("ownerReferences", ())), None)


class ReplicaSets:
    """Each pod that leaves is replaced, and a pod that runs becomes Ready after `seconds_to_start`."""

    def __init__(self, world):
        self._world, self._server, self._templates, self._budgets = world, world.server, {}, {}
        self.seconds_to_start, self.seconds_to_replace = 1, 0.05
        self.evicted = []
        self.fewest_ready = {}  # The key is the workload. This is taken at each eviction, without that pod.
        self._server.observers.append(self._observe)
        self._server.on_eviction.append(self._note_eviction)
        self._server.eviction_checks.append(self._check_budget)

    def add(self, name, container, grants, *, min_available=None, kind="ReplicaSet", **fields):
        """Each of `grants` is a replica that is Ready: its node, and its shares as a grant writes them."""
        fields = fields | {"labels": {"app": name} | fields.get("labels", {}), "owners": owned_by(name, kind)}
        self._templates[name] = container, fields
        for node, shares in grants:
            annotations = fields.get("annotations", {}) | {"hami.io/vgpu-devices-allocated": shares}
            pod = self._create(name, nodeName=node, annotations=annotations)
            self._server.patch("pods", key_of(pod), {"status": {"phase": "Running", "conditions": READY}})
        if min_available is not None:
            metadata = {"name": name, "namespace": fields.get("namespace", "default")}
            budget = {"metadata": metadata, "spec": {"selector": {"matchLabels": {"app": name}}}}
            self._budgets[name] = key_of(self._server.create("poddisruptionbudgets", budget)), min_available
            self._update_budget(name)

    def scale_up(self, name, more_replicas):
        for _ in range(more_replicas):
            self._create(name)

    def pods(self, name):
        return [pod for pod in self._server.pods if _workload(pod) == name and is_running(pod)]

    def ready(self, name):
        return sum(map(is_ready, self.pods(name)))

    def cards(self, name):
        """Counts its running pods by card."""
        grants = (pod["metadata"]["annotations"].get("hami.io/vgpu-devices-allocated") for pod in self.pods(name))
        return Counter(grant.partition(",")[0] for grant in grants if grant)

    def _create(self, name, **more):
        container, fields = self._templates[name]
        return self._world.add_pod(container, name=f"{name}-{self._world.next_number()}", **fields | more)

    def _observe(self, kind, old, new):
        if kind != "pods" or old is None or (name := _workload(old)) not in self._templates:
            return
        if is_running(old) and not (new and is_running(new)) and self.seconds_to_replace < math.inf:
            outside(self.seconds_to_replace, self._create, name)
        has_started = new and new["status"]["phase"] == "Running" != old["status"]["phase"]
        if has_started and not is_ready(new) and self.seconds_to_start < math.inf:
            outside(self.seconds_to_start, self._make_ready, key_of(new))
        if name in self._budgets:
            outside(0.01, self._update_budget, name)

    def _make_ready(self, key):
        if key in self._server.objects["pods"]:
            self._server.patch("pods", key, {"status": {"conditions": READY}})

    def _allowed(self, name):
        return max(self.ready(name) - self._budgets[name][1], 0)

    def _update_budget(self, name):
        status = {"status": {"disruptionsAllowed": self._allowed(name)}}
        self._server.patch("poddisruptionbudgets", self._budgets[name][0], status)

    def _check_budget(self, pod):
        if is_ready(pod) and _workload(pod) in self._budgets and not self._allowed(_workload(pod)):
            raise ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")

    def _note_eviction(self, pod):
        if is_running(pod):
            self.evicted.append(pod["metadata"]["name"])
            if name := _workload(pod):
                left = self.ready(name) - is_ready(pod)
                self.fewest_ready[name] = min(self.fewest_ready.get(name, left), left)
