"""`hami demo`: pods share cards on a real Kubernetes, and each is checked against what it should have got."""

import asyncio
import signal
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import yaml

from hami_cli import demo_story as story
from hami_cli.demo_fleet import add_fleet, read_fleet
from hami_cli.demo_queues import borrow_and_give_back
from hami_cli.demo_story import CASES, GPU_NODE, Case, Outcome
from hami_cli.demo_view import View
from hami_cli.insight.commands import Target
from hami_cli.insight.dashboard import serve_dashboard
from hami_cli.simulate.model import Fleet
from hami_lab import claims, insight_api, manifests
from hami_lab.binaries import HAS_DRA, fetch_binaries
from hami_lab.cache import is_cached
from hami_lab.cluster import Cluster, open_cluster
from hami_lab.errors import LabError
from hami_lab.machine.machine import Machine, open_machine, why_no_machine
from hami_lab.manifests import Json, why_waiting
from hami_lab.nodes import NvidiaNode, add_nvidia_node, cards
from hami_lab.nvidia.programs import CACHE_NAME
from hami_lab.nvidia.runtimes import Containerd2
from hami_lab.prometheus import start_prometheus
from hami_lab.queues import install_queue_crd
from hami_lab.scheduling import start_hami
from hami_lab.services import Service
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.engine.grants import read_slots
from hami_sdk.explain.words import counted
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.claims import read_claim_uses
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.usage_metrics import ACCOUNTED_PODS

_VENDORS = Vendors(DEFAULT_CONFIG, ascend=True, iluvatar=True)
_SECONDS_FOR_THE_PODS = 90
_PODS_LISTED_A_SECOND = 300  # With more pods, the list is read less often.


class Demo:
    """Starts the lab's cluster, creates the demo's pods and judges what each one got."""

    _cluster: Cluster
    _nodes: dict[str, NvidiaNode]  # These run our agent and plugin.
    _kubeconfig: Path
    _filter: Service
    _filter_address: str
    _deadline: float

    def __init__(
        self, real_kubelet: bool, keep: bool, fleet_file: str = "", prometheus: bool = False, containerd_2: bool = False
    ) -> None:
        if real_kubelet and prometheus:
            raise LabError("--kubelet has a network of its own, and so does not go with --prometheus")
        if real_kubelet and fleet_file:
            raise LabError("--kubelet has one real node, and so does not go with --fleet")
        self._fleet = read_fleet(fleet_file, _VENDORS) if fleet_file else None
        self._real_kubelet, self._keep = real_kubelet, keep or prometheus or bool(fleet_file)
        self._has_prometheus = prometheus
        # The lab's containerd 2 takes minutes to build, and the host's own may be too old for CDI.
        self._runtime = Containerd2() if real_kubelet and (containerd_2 or is_cached(CACHE_NAME)) else None
        self._has_dra = HAS_DRA and (not real_kubelet or self._runtime is not None)
        self._view = View(real_kubelet)
        self._status: int | None = None

    async def run(self) -> int:
        """Returns the exit status."""
        playing = asyncio.create_task(self._play())

        def interrupt(number: int) -> None:
            if self._status is None:
                self._status = 128 + number
            if not playing.cancelling():  # A second Ctrl-C must not interrupt the clean-up.
                playing.cancel()

        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        with suppress(asyncio.CancelledError):
            await playing
        return self._status or 0

    async def _play(self) -> None:
        if self._real_kubelet and (why_not := why_no_machine()):
            raise LabError(why_not)
        view = self._view
        view.introduce()
        await fetch_binaries()
        started = time.monotonic()
        async with AsyncExitStack() as resources:
            machine = await self._start_control_plane(resources)
            if self._fleet:
                await self._add_own_fleet(self._fleet)
                self._status = 0
                await self._stay_up(resources)
            await self._add_demo_nodes(machine)
            with view.step(f"{len(CASES)} pods"):
                self._deadline = time.monotonic() + _SECONDS_FOR_THE_PODS
                refusals = [await self._submit(case) for case in CASES]
                outcomes = [refusal or await self._settle(case) for case, refusal in zip(CASES, refusals, strict=True)]
            tenancies = story.tenancies(await self._cards(), outcomes)
            faults = {case.pod: story.fault(case, outcome) for case, outcome in zip(CASES, outcomes, strict=True)}
            with view.step("2 teams with Queues, on a node of their own"):
                scene = await borrow_and_give_back(self._cluster)
            view.cards(tenancies)
            view.pods(outcomes, faults)
            view.queues(scene.steps, scene.table)
            if HAS_DRA and not self._has_dra:
                view.offer_claims()
            count = sum(map(bool, faults.values())) + sum(each.overbooked for each in tenancies)
            view.conclude(len(CASES), count, time.monotonic() - started)
            self._status = int(count > 0)
            if self._keep:
                await self._stay_up(resources)
        view.offer_to_keep()

    async def _start_control_plane(self, resources: AsyncExitStack) -> Machine | None:
        machine, step = None, self._view.step
        with step("etcd, kube-apiserver, kube-controller-manager" + ", containerd, kubelet" * self._real_kubelet):
            gates = [claims.WITH_CAPACITY] if self._has_dra else []
            if self._real_kubelet:
                opening = open_machine(GPU_NODE, api_server_flags=gates, runtime=self._runtime)
                machine = await resources.enter_async_context(opening)
            self._cluster = machine.cluster if machine else await resources.enter_async_context(open_cluster(*gates))
            self._kubeconfig = machine.kubeconfig_outside if machine else self._cluster.kubeconfig
            await install_queue_crd(self._cluster)
            await self._cluster.start_controller_manager(every_controller=self._keep)
        with step("kube-scheduler, with HAMi's webhook, scheduler-filter and binder"):
            address = self._cluster.address()
            flags = {"scheduler-filter": insight_api.filter_flags(self._cluster, address)} if self._keep else {}
            hami = await start_hami(self._cluster, flags=flags, dra=self._has_dra)
            self._filter, self._filter_address = hami.filter, hami.filter_address
            if self._keep:
                await insight_api.register_api(self._cluster, address)
        return machine

    @property
    def _agent_flags(self) -> list[str]:
        return [f"--filter-address={self._filter_address}"]

    async def _add_own_fleet(self, fleet: Fleet) -> None:
        with self._view.step(f"{counted(len(fleet.nodes), 'node')} from {fleet.name}"):
            self._nodes = await add_fleet(self._cluster, fleet, self._agent_flags, _VENDORS if self._has_dra else None)
        self._view.say_which_nodes_are_served(len(self._nodes), len(fleet.nodes))

    async def _add_demo_nodes(self, machine: Machine | None) -> None:
        with self._view.step("4 nodes, one with HAMi's node agent and NVIDIA device plugin"):
            for node in story.other_vendors_nodes():
                await add_vendor_node(self._cluster, node)
            simulated = cards(4, memory=story.GPU_MEMORY)
            flags = {"agent_flags": self._agent_flags, "plugin_flags": ["--dra"] if self._has_dra else []}
            self._nodes = {GPU_NODE: await add_nvidia_node(self._cluster, machine or GPU_NODE, simulated, **flags)}
            if self._has_dra:
                await self._nodes[GPU_NODE].until_it_serves_claims()

    async def _submit(self, case: Case) -> Outcome | None:
        """Returns its refusal, or else nothing once it has been placed, so that every run fills the cards alike."""
        try:
            for manifest in case.manifests(with_claims=self._has_dra):
                await self._cluster.create(manifest)
        except ApiError as refusal:
            return Outcome(case.pod, case.limits, "refused", str(refusal))
        await self._give_time(case, "Bound")
        return None

    async def _settle(self, case: Case) -> Outcome:
        await self._give_time(case, "Running")
        outcome = await self._outcome(await self._cluster.pod(case.pod), case.limits)
        return replace(outcome, remedy=await self._remedy(case.pod)) if outcome.state == "waits" else outcome

    async def _remedy(self, pod: str) -> str:
        async def recorded() -> str:
            events = await self._cluster.events(pod)
            return next((each["message"] for each in reversed(events) if each["reason"] == "Remedy"), "")

        with suppress(LabError):
            return await self._cluster.until("a remedy", recorded, max(self._deadline - time.monotonic(), 0))
        return ""

    async def _give_time(self, case: Case, to_be: str) -> None:
        states = [to_be, "Unschedulable"] if case.should == "waits" else [to_be]
        with suppress(LabError):  # After a timeout, the pod is judged in the state that it has.
            await self._cluster.until_pod(case.pod, *states, seconds=max(self._deadline - time.monotonic(), 0))
        self._cluster.check_alive()

    async def _outcome(self, pod: Json, limits: manifests.Limits) -> Outcome:
        name, node, status = pod["metadata"]["name"], pod["spec"].get("nodeName", ""), pod["status"]
        if status["phase"] == "Pending":
            return Outcome(name, limits, "waits", why_waiting(pod))
        if status["phase"] == "Failed":
            return Outcome(name, limits, "failed", status.get("message", ""))
        typed = msgspec.convert(pod, Pod)
        shares = [share for vendor in _VENDORS for slot in read_slots(typed, vendor).values() for share in slot]
        claimed = [share for use in read_claim_uses(typed) for share in use.shares]
        first = pod["spec"]["containers"][0]
        shows_limits = not self._real_kubelet or manifests.SHOW_LIMITS in " ".join(first.get("command", ()))
        handed = await self._nodes[node].environment(pod, first["name"]) if node in self._nodes and shows_limits else {}
        return Outcome(name, limits, "runs", node=node, shares=shares + claimed, handed=handed, by_claim=bool(claimed))

    async def _cards(self) -> dict[str, list[CardRecord]]:
        names = dict.fromkeys(case.node for case in CASES)
        nodes = [msgspec.convert(await self._cluster.node(name), Node) for name in names]
        return {node.key: [card for vendor in _VENDORS for card in vendor.inventory(node)] for node in nodes}

    async def _start_prometheus(self) -> str:
        """Returns its URL, once it has scraped the filter."""
        services = {
            "hami-scheduler-filter": [self._filter],
            "hami-device-plugin": [n.agent for n in self._nodes.values()],
        }
        targets = {job: [urlsplit(each.metrics_url).netloc for each in own] for job, own in services.items()}
        with self._view.step("Prometheus"):
            prometheus = await start_prometheus(self._cluster, targets, interval="2s")
            await self._cluster.until("the first scrape", lambda: prometheus.query(ACCOUNTED_PODS))
        return prometheus.url

    async def _stay_up(self, resources: AsyncExitStack) -> None:
        """Until cancelled, shows what becomes of each pod that is added or gets its turn."""
        example = self._cluster.write("pod.yaml", _example())
        shown = {_progress(pod) for pod in (await self._cluster.pods()).values()}
        prometheus_url = await self._start_prometheus() if self._has_prometheus else ""
        self._view.invite(self._kubeconfig, self._cluster.binaries, example, has_pods=not self._fleet)
        if not self._real_kubelet:  # From outside a real kubelet's network, only the API server can be reached.
            page = await resources.enter_async_context(serve_dashboard(Target(filter_address=self._filter_address)))
            self._view.offer_insight(self._filter_address, page, prometheus_url)
        self._view.say_how_to_stop()
        while True:
            self._cluster.check_alive()
            pods = (await self._cluster.read(path_of("pods")))["items"]
            for pod in pods:
                decided = pod["status"]["phase"] != "Pending" or why_waiting(pod)
                if decided and _progress(pod) not in shown:
                    shown.add(_progress(pod))
                    with suppress(ApiError, LabError):  # it may be gone already
                        self._view.pod(await self._outcome(pod, _device_limits(pod)))
            await asyncio.sleep(max(0.3, len(pods) / _PODS_LISTED_A_SECOND))


def _progress(pod: Json) -> tuple[str, str]:
    return pod["metadata"]["uid"], pod["status"]["phase"].replace("Succeeded", "Running")


def _device_limits(pod: Json) -> manifests.Limits:
    limits = pod["spec"]["containers"][0]["resources"].get("limits", {})
    return {name: int(parse_quantity(amount)) for name, amount in limits.items() if name in _VENDORS.by_resource}


def _example() -> str:
    pod = manifests.pod("mine", manifests.nvidia(1, memory=5000, cores=15))
    return yaml.safe_dump({**pod, "metadata": {"name": "mine"}}, sort_keys=False)
