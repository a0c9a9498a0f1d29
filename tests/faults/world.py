"""A cluster on simulated time: our real filter and binder, with stand-ins for everything around them.

After every write, the checker judges what the API server holds.
"""

import asyncio
import itertools
import json
import random

import msgspec

from hami_sdk.engine.grants import charge_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from tests.faults.actors import VENDORS, BinderActor, FilterActor, FilterClient, remote_call
from tests.soak.fleet import ASKED, asked_by
from tests.support import checker
from tests.support.api_server import ApiServer, Link
from tests.support.builders import nvidia_json, pod_json, quota_json
from tests.support.virtual_time import outside, wall_clock

LOCK = "hami.io/mutex.lock"
MEMORY = "nvidia.com/gpumem"
RESTORE_SECONDS = 6  # The API server is down this long. On one machine, a real one cannot be quicker.


def key_of(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _shares_asked(pod):
    return asked_by(pod)[1] if ASKED in pod["metadata"]["annotations"] else None


class _VersionedApiServer(ApiServer):
    release = "v1.34.0"

    def handle(self, method, path, body=None):
        return {"gitVersion": self.release} if path == "/version" else super().handle(method, path, body)


class World:
    now = staticmethod(wall_clock)
    tick = 0  # of the services' timers
    vendors, has_hard_rules, keeps_connections = VENDORS, False, False
    reports_lack_of_cpu = False  # If so, kube-scheduler writes into a pod's status that it has no node to offer.

    def __init__(self, seed=0, **filter_flags):
        self.rng, self.filter_flags = random.Random(seed), filter_flags
        random.seed(seed)  # for the services' own jitter
        self.server, self.filters, self.binders, self.violations = _VersionedApiServer(), [], [], []
        self.cards, self.locked_nodes, self.memory_quotas = {}, set(), {}
        self.scheduler = FilterClient(self)
        self._numbers = itertools.count()
        self.server.observers.append(self._judge_and_play_node)

    # What a test or a fault plan may override

    def link_for(self, actor):
        return Link(self.server)

    def fault(self, name, chance):
        """Returns whether that fault happens now."""
        return False

    # Setting the scene

    def next_number(self):
        return next(self._numbers)

    def add_node(self, name, cards=1, memory=10000, locked=False, **more):
        node = nvidia_json(name, cards, memory, custominfo={"lockFree": not locked}, **more)
        for card in json.loads(node["metadata"]["annotations"]["hami.io/node-nvidia-register"]):
            self.cards[card["id"]] = checker.Limit(card["count"], card["devmem"], card["devcore"])
        self.locked_nodes.update([name] if locked else [])
        self.server.create("nodes", node)

    def set_quota(self, namespace, memory):
        quota, self.memory_quotas[namespace] = quota_json({MEMORY: memory}, namespace=namespace), memory
        if key_of(quota) in self.server.objects["resourcequotas"]:
            self.server.patch("resourcequotas", key_of(quota), {"spec": quota["spec"]})
        else:
            self.server.create("resourcequotas", quota)

    def add_pod(self, *containers, **fields):
        fields = {"schedulerName": "hami-scheduler", "name": f"p{next(self._numbers)}", **fields}
        return self.server.create("pods", pod_json(*containers, status={"phase": "Pending"}, **fields))

    def start_filter(self):
        self.filters = [
            *(f for f in self.filters if f.alive),
            FilterActor(self, f"filter{next(self._numbers)}", **self.filter_flags),
        ]
        return self.filters[-1]

    def start_binder(self):
        self.binders = [*(b for b in self.binders if b.alive), BinderActor(self, f"binder{next(self._numbers)}")]
        return self.binders[-1]

    async def restore(self, snapshot, later_writes=0):
        """Restores etcd. `later_writes` are made elsewhere before our services are back."""
        self.server.restore(snapshot)
        self.server.is_down = True
        for (namespace, _), quota in self.server.objects["resourcequotas"].items():
            self.memory_quotas[namespace] = int(quota["spec"]["hard"][f"limits.{MEMORY}"])
        await asyncio.sleep(RESTORE_SECONDS)
        self.server.is_down = False
        self.server.version += later_writes

    def cpu_time(self):
        """Here no search runs out of time."""
        return 0

    # What kube-scheduler does

    async def filter(self, pod, nodes=None):
        return await self.scheduler.post_filter(
            pod, nodes or [name for _, name in sorted(self.server.objects["nodes"])]
        )

    async def bind(self, pod, node):
        """Returns the error, or "" if the pod is bound."""
        try:
            if not (alive := [binder for binder in self.binders if binder.alive]):
                return "connection refused"
            actor = self.rng.choice(alive)
            await remote_call(self, actor, actor.binder.bind(Ref(*key_of(pod), pod["metadata"]["uid"]), node), 30)
        except HamiError as error:
            return str(error)
        return ""

    def preempt(self, victim, preemptor):
        """Deletes a pod as kube-scheduler's own preemption does."""
        if victim["spec"].get("nodeName"):
            self.server.terminate(key_of(victim), self.server.seconds_to_end())
        else:
            self.server.delete("pods", key_of(victim))

    # Judging

    def note_crash(self, task):
        if not task.cancelled() and task.exception():
            self.violations.append(f"a service crashed: {task.exception()!r} in {task.get_stack()[-1:]}")

    def node_of(self, pod):
        return self.server.objects["pods"].get(key_of(pod), {"spec": {}})["spec"].get("nodeName")

    @property
    def leader(self):
        (leader,) = [f for f in self.filters if f.alive and f.replica.leadership.is_placing()]
        return leader

    def violations_once_quiet(self, filters=None):
        """Checks that every replica's ledger equals a rebuild from the API server, and holds nothing else."""
        charges = {p["metadata"]["uid"]: charge_of(msgspec.convert(p, Pod), self.vendors) for p in self.server.pods}
        peaks = [(card, peak) for pod in checker.holding(self.server.pods) for card, peak in checker.peaks(pod).items()]
        found = list(self.violations)
        for actor in (f for f in (self.filters if filters is None else filters) if f.alive):
            ledger = actor.replica.cache.ledger
            if ledger.charges != {uid: charge for uid, charge in charges.items() if charge}:
                found.append(f"{actor.name} has other charges than the API server's pods")
            for card in (card for node in ledger.nodes.values() for pool in node.cards.values() for card in pool):
                if card.used_memory != sum(peak.memory for card_id, peak in peaks if card_id == card.id):
                    found.append(f"{actor.name} has drifted on {card.id}")
            if strays := actor.replica.state.queue.by_uid.keys() - charges.keys():
                found.append(f"{actor.name} remembers {strays}")
        return found

    def _judge_and_play_node(self, kind, old, new):
        if kind != "pods" or not (old and new and new["spec"].get("nodeName") and not old["spec"].get("nodeName")):
            return
        (namespace, name), node, pods = key_of(new), new["spec"]["nodeName"], self.server.pods
        found = checker.card_violations(self.cards, pods) + checker.wrong_grants(new, _shares_asked(new))
        if checker.memory_in_use(pods, namespace) > self.memory_quotas.get(namespace, float("inf")):
            found.append(f"namespace {namespace} is over its quota")
        lock = self.server.node(node)["metadata"]["annotations"].get(LOCK, "")
        if node in self.locked_nodes and checker.peaks(new) and not lock.endswith(f",{namespace},{name}"):
            found.append(f"the plugin would serve {name} with the grant of the lock's holder: {lock!r}")
        self.violations += [f"at {asyncio.get_running_loop().time():.3f}, binding {name}: {each}" for each in found]
        outside(0.02, self.serve, new)

    def serve(self, pod):
        """Does what a node does once its plugin has been called."""
        (namespace, name), node = key_of(pod), pod["spec"]["nodeName"]
        if (current := self.server.pod(name, namespace)) and current["metadata"]["uid"] == pod["metadata"]["uid"]:
            if self.server.node(node)["metadata"]["annotations"].get(LOCK, "").endswith(f",{namespace},{name}"):
                self.server.patch("nodes", ("", node), {"metadata": {"annotations": {LOCK: None}}})
            if current["status"]["phase"] == "Pending":
                self.server.patch("pods", key_of(pod), {"status": {"phase": "Running"}})
