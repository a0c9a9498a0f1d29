"""The chart on a real API server, with no node to run its pods."""

import itertools
import json

from hami_lab import manifests
from hami_lab.manifests import nvidia
from hami_lab.services import start_service
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.kube.client import Client
from tests.deploy.charts import CHARTS, EVERY_PLUGIN, container_of

OWN = "hami-system"
OPTED_OUT = {"hami.io/webhook": "ignore"}
names = (f"pod-{number}" for number in itertools.count())


class Installed:
    def __init__(self, cluster):
        self.cluster, self.webhook_address = cluster, cluster.address()

    async def helm(self, *flags, chart="hami"):
        host, _, port = self.webhook_address.partition(":")
        url = {"customURL": {"enabled": True, "host": host, "port": int(port)}}
        # No Service has endpoints here, and an APIService that is down slows every client.
        values = EVERY_PLUGIN | {"scheduler": {"admissionWebhook": url}, "insight": {"enabled": False}}
        where = (f"--namespace={OWN}", "--create-namespace", "--values=-")
        await self.cluster.helm(
            "upgrade", "--install", chart, f"{CHARTS}/{chart}", *where, *flags, stdin=json.dumps(values)
        )

    async def kubeconfig(self, namespace, account, *flags):
        token = await self.cluster.kubectl("create", "token", account, f"--namespace={namespace}", *flags)
        return str(self.cluster.write_kubeconfig(f"{account}.kubeconfig", token=token.strip()))

    async def client(self, namespace, account, *flags):
        api = await Client.connect(file=await self.kubeconfig(namespace, account, *flags))
        self.cluster.resources.push_async_callback(api.close)
        return api

    async def new_account(self, namespace, account, resources="pods,pods/status,pods/binding,bindings"):
        await self.cluster.add_namespace(namespace)
        await self.cluster.kubectl("create", "serviceaccount", account, f"--namespace={namespace}")
        await self.cluster.kubectl("create", "clusterrole", account, "--verb=create,patch", f"--resource={resources}")
        subject = f"--serviceaccount={namespace}:{account}"
        await self.cluster.kubectl("create", "clusterrolebinding", account, f"--clusterrole={account}", subject)
        return await self.client(namespace, account)

    async def start(self, service, *flags, env=None):
        deployment = await self.cluster.read(path_of("deployments", OWN, f"hami-{service}", group="/apis/apps/v1"))
        return await start_service(self.cluster, service, *container_of(deployment)["args"][1:], *flags, env=env)

    async def write(self, api, way, annotations, **fields):
        """Writes annotations on a new pod in one of the five ways. Returns the refusal, or None."""
        pod = manifests.pod(name := next(names), nvidia(1, 1000), labels=OPTED_OUT, **fields)
        path, metadata = path_of("pods", "default", name), {"name": name, "annotations": annotations}
        binding = {"metadata": metadata, "target": {"name": "n1"}}
        call = {
            "create": ("POST", path_of("pods", "default"), pod | {"metadata": pod["metadata"] | metadata}),
            "pods": ("PATCH", path, {"metadata": metadata}),
            "pods/status": ("PATCH", f"{path}/status", {"metadata": metadata}),
            "pods/binding": ("POST", f"{path}/binding", binding),
            "bindings": ("POST", path_of("bindings", "default"), binding),
        }[way]
        if way != "create":
            await self.cluster.create(pod)
        return await refusal(api.call(*call))

    async def admitted(self, limits=None, **fields):
        return await self.cluster.create(manifests.pod("dry", limits, **fields), "?dryRun=All")


async def refusal(call):
    try:
        await call
    except ApiError as error:
        return str(error)
    return None
