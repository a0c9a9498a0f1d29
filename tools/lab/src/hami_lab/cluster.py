"""A real control plane on loopback: etcd and kube-apiserver, and on request kube-scheduler and the controllers."""

import base64
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from hami_lab.binaries import fetch_binaries
from hami_lab.errors import LabError
from hami_lab.manifests import Json, why_waiting
from hami_lab.pki import write_self_signed
from hami_lab.process import Process, Word, run
from hami_lab.workspace import LOOPBACK, Workspace
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.kube.client import Client

# Loopback too, so a server that listens on every interface also answers at its Service's address.
_SERVICE_RANGE = "127.77.0.0/24"
API_SERVICE_IP = "127.77.0.1"
ROUTED_API_SERVICE_IP = "198.51.100.1"  # its address where pods have a network of their own
# Not nodelifecycle, which would taint every node that has no kubelet.
_EVERY_CONTROLLER = "*,-node-lifecycle-controller"
_CONTROLLERS = (
    "serviceaccount,serviceaccount-token,root-ca-cert-publisher,namespace,garbagecollector,resourcequota,"
    "deployment,replicaset,daemonset,job,endpoint,endpointslice,resourceclaim-controller"
)


class Cluster(Workspace):
    """A real control plane on loopback, with an administrator's client."""

    api: Client  # an administrator's

    def __init__(self, resources: AsyncExitStack, binaries: Path) -> None:
        super().__init__(resources)
        self.binaries = binaries
        self.cert_file, self.key_file = self.folder / "tls.crt", self.folder / "tls.key"
        write_self_signed(self.cert_file, self.key_file, LOOPBACK, API_SERVICE_IP, ROUTED_API_SERVICE_IP)
        self.ca_bundle = base64.b64encode(self.cert_file.read_bytes()).decode()
        self.api_address, self.etcd_url = self.address(), f"http://{self.address()}"
        self.feature_gates: list[str] = []  # These are the API server's flags for them, which its clients need too.
        self._token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("kubeconfig")

    def write_kubeconfig(
        self, name: str, *, token: str = "", user: str = "", group: str = "", address: str = ""
    ) -> Path:
        """The administrator's, unless it is given another token, or a user whom Kubernetes' programs are to act as."""
        server = {"server": f"https://{address or self.api_address}", "certificate-authority-data": self.ca_bundle}
        identity = {"token": token or self._token, "as": user, "as-groups": [group] if group else []}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "lab", "user": identity}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        }
        return self.write(name, config)

    async def start_api_server(self, flags: Sequence[str] = ()) -> None:
        self.feature_gates = [flag for flag in flags if flag.startswith("--feature-gates=")]
        clients, peers = self.etcd_url, f"http://{self.address()}"
        await self._start_binary(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            *(f"--{kind}-client-urls={clients}" for kind in ("listen", "advertise")),
            *(f"--{kind}-peer-urls={peers}" for kind in ("listen", "initial-advertise")),
            f"--initial-cluster=default={peers}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
        )
        users = self.write("tokens.csv", f"{self._token},admin,admin,system:masters")
        await self._start_binary(
            "kube-apiserver",
            f"--etcd-servers={clients}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.api_address.partition(':')[2]}",
            "--endpoint-reconciler-type=none",
            f"--service-cluster-ip-range={_SERVICE_RANGE}",
            "--allow-privileged",
            f"--tls-cert-file={self.cert_file}",
            f"--tls-private-key-file={self.key_file}",
            f"--token-auth-file={users}",
            "--anonymous-auth=false",
            "--authorization-mode=Node,RBAC",
            # It taints new nodes as not ready, and only the nodelifecycle controller would lift that.
            "--disable-admission-plugins=TaintNodesByCondition",
            f"--service-account-issuer=https://{LOOPBACK}",
            f"--service-account-key-file={self.key_file}",
            f"--service-account-signing-key-file={self.key_file}",
            f"--kubelet-client-certificate={self.cert_file}",
            f"--kubelet-client-key={self.key_file}",
            "--kubelet-preferred-address-types=InternalIP",
            # For aggregated APIs, such as the one behind `kubectl hami`.
            f"--requestheader-client-ca-file={self.cert_file}",
            "--requestheader-allowed-names=hami-lab",
            "--requestheader-username-headers=X-Remote-User",
            f"--proxy-client-cert-file={self.cert_file}",
            f"--proxy-client-key-file={self.key_file}",
            *flags,
        )
        self.api = await Client.connect(file=str(self.kubeconfig))
        self.resources.push_async_callback(self.api.close)
        await self.api_server_ready()
        await self.add_namespace("default")

    async def api_server_ready(self, seconds: float = 90) -> None:
        async def answers() -> bool:
            try:
                return all(
                    [await self.api.call("GET", path) for path in ("/readyz", path_of("namespaces", "", "default"))]
                )
            except ApiError:
                return False

        await self.until("kube-apiserver to be ready", answers, seconds)

    async def start_scheduler(self, names: Sequence[str] = ("default-scheduler",), **settings: Any) -> Process:
        """`settings` are fields of a KubeSchedulerConfiguration, such as `extenders`."""
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self._kubeconfig_of("kube-scheduler")), "qps": 500, "burst": 1000},
            "leaderElection": {"leaderElect": False},
            "percentageOfNodesToScore": 100,
            "profiles": [{"schedulerName": name} for name in names],
            **settings,
        }
        file = self.write("kube-scheduler.json", config)
        return await self._start_binary("kube-scheduler", f"--config={file}", "--secure-port=0", *self.feature_gates)

    async def start_controller_manager(self, *flags: str, every_controller: bool = False) -> Process:
        """Needed for Deployments, DaemonSets and Jobs, for garbage collection and for a ResourceQuota's status.

        `every_controller` adds the others, such as those of StatefulSets, CronJobs and disruption budgets.
        """
        return await self._start_binary(
            "kube-controller-manager",
            f"--kubeconfig={self._kubeconfig_of('kube-controller-manager')}",
            "--secure-port=0",
            "--leader-elect=false",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={self.key_file}",
            f"--root-ca-file={self.cert_file}",
            f"--flex-volume-plugin-dir={self.folder / 'flex'}",
            f"--controllers={_EVERY_CONTROLLER if every_controller else _CONTROLLERS}",
            *self.feature_gates,
            *flags,
        )

    def _kubeconfig_of(self, component: str) -> Path:
        return self.write_kubeconfig(f"{component}.kubeconfig", user=f"system:{component}")

    async def _start_binary(self, name: str, *flags: str) -> Process:
        return await self.start(name, [self.binaries / name, *flags])

    async def kubectl(self, *arguments: Word, stdin: str = "") -> str:
        return await self._run_client("kubectl", arguments, stdin)

    async def helm(self, *arguments: Word, stdin: str = "") -> str:
        return await self._run_client("helm", arguments, stdin)

    async def _run_client(self, name: str, arguments: Sequence[Word], stdin: str) -> str:
        env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}  # their caches go with the lab
        return await run(self.binaries / name, *arguments, stdin=stdin.encode(), env=env)

    async def read(self, path: str) -> Json:
        return msgspec.json.decode(await self.api.call("GET", path), type=Json)

    async def create(self, manifest: Json, query: str = "") -> Json:
        """Returns the object as it was stored. A refusal is an ApiError."""
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        plural = kind.removesuffix("y") + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
        group = f"/apis/{version}" if "/" in version else f"/api/{version}"
        path = path_of(plural, manifest["metadata"].get("namespace", ""), group=group)
        return msgspec.json.decode(await self.api.call("POST", path + query, manifest), type=Json)

    async def add_namespace(self, name: str) -> None:
        """With the service account that pods need, so that they do not depend on the controller manager."""
        for kind, metadata in ("Namespace", {"name": name}), ("ServiceAccount", {"name": "default", "namespace": name}):
            try:
                await self.create({"apiVersion": "v1", "kind": kind, "metadata": metadata})
            except ApiError as error:
                if error.status != 409:
                    raise

    async def node(self, name: str) -> Json:
        return await self.read(path_of("nodes", name=name))

    async def pod(self, name: str, namespace: str = "default") -> Json:
        return await self.read(path_of("pods", namespace, name))

    async def pods(self, namespace: str = "default") -> dict[str, Json]:
        return {pod["metadata"]["name"]: pod for pod in (await self.read(path_of("pods", namespace)))["items"]}

    async def events(self, name: str) -> list[Json]:
        """Those about the pod or node of that name."""
        return list((await self.read(f"{path_of('events')}?fieldSelector=involvedObject.name={name}"))["items"])

    async def delete_pods(self, *names: str, namespace: str = "default") -> None:
        """At once, without waiting for a kubelet. With no names, all of the namespace's."""
        for name in names or [""]:
            await self.api.call("DELETE", f"{path_of('pods', namespace, name)}?gracePeriodSeconds=0")

    async def until_pod(self, name: str, *states: str, namespace: str = "default", seconds: float = 90) -> Json:
        """The pod, once it is in one of those states: a phase, `Bound` or `Unschedulable`."""
        pod: Json = {}

        async def reached() -> Json | None:
            nonlocal pod
            pod = await self.pod(name, namespace)
            phase = pod["status"]["phase"]
            placed = "Bound" if pod["spec"].get("nodeName") else "Unschedulable" if why_waiting(pod) else ""
            if phase in states or placed in states:
                return pod
            if phase in ("Succeeded", "Failed"):
                raise LabError(f"pod {name} has ended")
            return None

        try:
            return await self.until(f"pod {name} to be {' or '.join(states)}", reached, seconds)
        except LabError as error:
            raise LabError(f"{error}\nThe pod's status: {pod.get('status')}") from None


@asynccontextmanager
async def open_cluster(*api_server_flags: str) -> AsyncIterator[Cluster]:
    """A cluster whose API server is ready. Everything started through it ends with the block."""
    binaries = await fetch_binaries()
    async with AsyncExitStack() as resources:
        cluster = Cluster(resources, binaries)
        await cluster.start_api_server(api_server_flags)
        yield cluster
