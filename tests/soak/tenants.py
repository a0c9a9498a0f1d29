"""Pods that come and go. Each vendor's crowd is kept at about what its cards take, however fast the machine is."""

import asyncio
import itertools
from collections import defaultdict

from hami_lab import claims, manifests
from hami_lab.simulated.pods import keep_trying
from hami_sdk.kube.api import ApiError, path_of
from tests.soak.deployment import PRIORITIES, claim_template
from tests.soak.fleet import KINDS, QUOTAS, asked_by, gang_of, key_of, note_of
from tests.soak.judge import was_refused
from tests.soak.record import node_of
from tests.support.backends import BACKENDS
from tests.support.checker import GANG, GANG_SIZE

_MOST_IN_FLIGHT = 24  # pods on their way to the scheduler, or with it
_SECONDS_OF_STALL = 200
_REPLICAS = 3
_POLICIES = {
    "hami.io/node-scheduler-policy": ["binpack", "spread", "least-waste"],
    "hami.io/gpu-scheduler-policy": ["binpack", "spread"],
}


class Tenants:
    def __init__(self, cluster, record, rng, tasks, *, with_claims=False):
        self._with_claims = with_claims
        self._cluster, self._record, self._rng, self._tasks = cluster, record, rng, tasks
        self.submitted = self.refused_at_admission = 0
        self._numbers, self._free_names = itertools.count(), []  # the name of the last pod to go, to be used again
        self._sending = 0  # pods being created
        self._crowds = defaultdict(set)  # by vendor, the keys of the pods that exist and have not been told to go
        record.observers.append(self._see)

    def _see(self, kind, old, new):
        if kind != "pods" or "ownerReferences" in (new or old)["metadata"]:
            return
        if old is None:
            self._crowds[asked_by(new)[0]].add(key_of(new))
        elif new is None:
            self._crowds[asked_by(old)[0]].discard(key_of(old))
            self._free_names = [key_of(old)[1]]
        elif new["status"]["phase"] != old["status"]["phase"] and new["status"]["phase"] in ("Succeeded", "Failed"):
            self._tasks.create_task(self._delete(new, after=0.5))

    async def add_deployments(self):
        """Their replicas are the pods that may be moved."""
        for number, request in enumerate(list(KINDS["NVIDIA"].menu)[:3]):
            labels = {"app": f"web{number}"}
            pod = self._pod("", "NVIDIA", [request], priorityClassName="high")
            template = {
                "metadata": {"labels": labels, "annotations": pod["metadata"]["annotations"]},
                "spec": pod["spec"],
            }
            spec = {"replicas": _REPLICAS, "selector": {"matchLabels": labels}, "template": template}
            metadata = {"name": labels["app"], "namespace": "default"}
            await self._cluster.create(
                {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
            )

    async def submit_until(self, count, *, stored=False):
        """With `stored`, it also waits for the API server's answers, and makes up for the pods that it refused."""
        while self.submitted < count or (stored and self._sending):
            if self.submitted < count:
                await self._cluster.until("the scheduler to take more pods", self._try_to_submit, _SECONDS_OF_STALL)
            else:
                await self._cluster.until("the last pods to be created", lambda: not self._sending, _SECONDS_OF_STALL)
            await asyncio.sleep(0.005)

    def _try_to_submit(self):
        """One pod or gang, in place of some that leave. False if there is no call for one now."""
        rng, pods = self._rng, self._record.pods
        if self._sending + sum(not (node_of(p) or was_refused(p)) for p in pods.values()) >= _MOST_IN_FLIGHT:
            return False
        for word in rng.choices(list(KINDS), [kind.crowd for kind in KINDS.values()], k=3):
            if self._make_room(word):
                for pod in self._gang(word) if rng.random() < 0.04 else [self._single(word)]:
                    self.submitted += 1
                    self._sending += 1
                    self._tasks.create_task(self._create(pod))
                return True
        return False

    def _make_room(self, word):
        crowd, rng = self._crowds[word], self._rng
        while len(crowd) >= KINDS[word].crowd:
            groups = defaultdict(list)
            for pod in map(self._record.pods.get, sorted(crowd)):
                groups[gang_of(pod) or key_of(pod)].append(pod)
            started = [group for group in groups.values() if all(p["status"]["phase"] != "Pending" for p in group)]
            # A half-bound gang is left alone, to show whether it completes.
            unbound = [group for group in groups.values() if not any(map(node_of, group))]
            withdraw = unbound and rng.random() < (0.03 if started else 0.003)
            if not (withdraw or started):
                return False
            for pod in rng.choice(unbound if withdraw else started):
                crowd.remove(key_of(pod))
                if pod["status"]["phase"] == "Running" and rng.random() < 0.2:
                    self._tasks.create_task(write_phase(self._cluster.api, pod, "Succeeded"))
                else:
                    self._tasks.create_task(self._delete(pod))
        return True

    def _single(self, word):
        rng, kind = self._rng, KINDS[word]
        menu = list(kind.menu)
        init, sidecars, apps = [], [], [rng.choice(menu)]
        if kind.several_containers and rng.random() < 0.25:
            apps = rng.choices(menu[:3], k=rng.choice([1, 2]))
            init, sidecars = rng.choice([([rng.choice(menu[:3])], []), ([], menu[:1]), (menu[1:2], menu[:1])])
        namespace = "team" if ("team", word) in QUOTAS and rng.random() < 0.25 else "default"
        name = self._free_names.pop() if self._free_names and rng.random() < 0.05 else f"p{next(self._numbers)}"
        pod = self._pod(name, word, apps, init, sidecars, namespace=namespace, **self._class_and_policy())
        if self._with_claims and word == "NVIDIA" and len(apps) == 1 and not (init or sidecars) and rng.random() < 0.5:
            written = claims.pod_with(name, claim_template(apps[0], namespace))["spec"]
            pod["spec"]["resourceClaims"] = written["resourceClaims"]
            pod["spec"]["containers"][0]["resources"] = written["containers"][0]["resources"]
        return pod

    def _gang(self, word):
        size = self._rng.randint(2, max(2, min(4, KINDS[word].crowd // 3)))
        request = self._rng.choice([request for request in KINDS[word].menu if request[0] == 1])
        name, priority = f"gang{next(self._numbers)}", self._class_and_policy()
        members = [self._pod(f"{name}-{i}", word, [request], labels={GANG: name}, **priority) for i in range(size)]
        for member in members:
            member["metadata"]["annotations"][GANG_SIZE] = str(size)
        return members

    def _class_and_policy(self):
        """Large pods get holds behind those that are not restarted."""
        restarts = self._rng.choice(["Always", "OnFailure"])
        return {"priorityClassName": self._rng.choice([*PRIORITIES, *[""] * 8]), "restartPolicy": restarts}

    def _pod(self, name, word, apps, init=(), sidecars=(), **fields):
        def containers(prefix, requests, **more):
            limits = (BACKENDS[word].limits(*request) for request in requests)
            return [manifests.container(f"{prefix}{i}", each, "", **more) for i, each in enumerate(limits)]

        kind, rng = KINDS[word], self._rng
        policies = {key: rng.choice(values) for key, values in _POLICIES.items() if rng.random() < 0.3}
        return manifests.pod(
            name,
            containers=containers("app", apps),
            initContainers=containers("sidecar", sidecars, restartPolicy="Always") + containers("init", init),
            annotations=note_of(word, [kind.menu[r] for r in (*sidecars, *init, *apps)]) | kind.annotations | policies,
            terminationGracePeriodSeconds=rng.choice([0, 0, 0, 30]),
            **fields,
        )

    async def _create(self, pod):
        while True:
            try:
                await self._cluster.api.call("POST", path_of("pods", key_of(pod)[0]), pod)
                break
            except ApiError as error:
                if error.status == 409:  # an earlier try, whose answer was lost
                    break
                if "denied the request" in str(error) and "quota" in str(error).lower():
                    self.submitted, self.refused_at_admission = self.submitted - 1, self.refused_at_admission + 1
                    break
                if "denied the request" in str(error) or error.status in (400, 422):
                    raise
            await asyncio.sleep(0.3)
        self._sending -= 1

    async def _delete(self, pod, after=0):
        await asyncio.sleep(after)
        await delete(self._cluster.api, pod)

    async def finish_jobs(self):
        """Ends the running pods that a hold may be waiting for."""
        pods = (pod for pod in self._record.pods.values() if pod["spec"]["restartPolicy"] != "Always")
        for pod in [pod for pod in pods if pod["status"]["phase"] == "Running"]:
            await write_phase(self._cluster.api, pod, "Succeeded")

    async def leave(self):
        """Those that wait go first, or they would be placed."""
        await keep_trying(self._cluster.api, "DELETE", path_of("deployments", "default", group="/apis/apps/v1"), {})
        for bound in (False, True):
            await asyncio.gather(*(self._delete(p) for p in self._record.pods.values() if bool(node_of(p)) == bound))


async def write_phase(api, pod, phase):
    body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"phase": phase}}
    if "ownerReferences" in pod["metadata"]:  # A move waits for its replacement to be Ready.
        body["status"]["conditions"] = [{"type": "Ready", "status": str(phase == "Running")}]
    await keep_trying(api, "PATCH", f"{path_of('pods', *key_of(pod))}/status", body)


async def delete(api, pod, **options):
    body = {"preconditions": {"uid": pod["metadata"]["uid"]}, **options}
    await keep_trying(api, "DELETE", path_of("pods", *key_of(pod)), body)
