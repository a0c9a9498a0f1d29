"""Drives a plugin's driver as the kit does, with no kubelet and no agent."""

from hami_sdk.model.objects import Container, ContainerState, ContainerStatus, Metadata, Pod, PodSpec, Terminated
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.wire.slots import Share


class Bench:
    def __init__(self, make_driver, word):
        self._make_driver, self._word, self.tenants = make_driver, word, []
        self.restart()

    def restart(self):
        self.driver = self._make_driver()

    @property
    def view(self):
        pods = {tenant.pod.metadata.uid: tenant.pod for tenant in self.tenants}
        return NodeView("node", {}, frozenset(pods), list(pods.values()), self.tenants)

    def scan(self):
        scan = self.driver.scan(self.view)
        self.driver.tidy(self.view)
        return scan

    def offer(self):
        (offer,) = self.scan().offers
        return offer

    def bind(self, name, *apps, inits=(), sidecars=(), annotations=None):
        """Each container is a list of (card, memory, cores). Sidecars start before the init containers."""
        early = [Container(f"sidecar{n}", restart_policy="Always") for n in range(len(sidecars))]
        early += [Container(f"init{n}") for n in range(len(inits))]
        spec = PodSpec([Container(f"app{n}") for n in range(len(apps))], early, restart_policy="Never")
        pod = Pod(Metadata(name, namespace="team", uid=f"uid-{name}", annotations=dict(annotations or {})), spec)
        slots = [[Share(card, self._word, *size) for card, *size in slot] for slot in (*sidecars, *inits, *apps)]
        self.tenants += (tenants := [Tenant(pod, self._word, position, slot) for position, slot in enumerate(slots)])
        return tenants

    def serve(self, tenant):
        allocation = self.driver.allocate(tenant, self.view)
        tenant.pod.metadata.annotations.update(allocation.annotations)
        return allocation.reply

    def run(self, name, *apps, **more):
        """The replies for a new pod's containers."""
        self.scan()
        return [self.serve(tenant) for tenant in self.bind(name, *apps, **more)]

    def pod(self, name):
        return next(tenant.pod for tenant in self.tenants if tenant.pod.metadata.name == name)

    def finish_inits(self, name):
        pod, done = self.pod(name), ContainerState(Terminated())
        pod.status.init_container_statuses = [ContainerStatus(each.name, done) for each in pod.spec.init_containers]

    def delete(self, name):
        self.tenants = [tenant for tenant in self.tenants if tenant.pod.metadata.name != name]


def mounts(reply, *, read_only=True):
    return {each.container_path: each.host_path for each in reply.mounts if each.read_only == read_only}


def devices(reply):
    return [each.host_path for each in reply.devices]
