"""The live services, behind a real kube-scheduler, against `hami simulate`."""

import asyncio
import json
import random

import pytest
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab import manifests, scheduling
from hami_lab.simulated.vendor_node import add_vendor_node
from tests.support.builders import nvidia_json

pytestmark = pytest.mark.asyncio(loop_scope="module")


def fleet():
    kinds = [("lean", 8, 64, 40960)] * 3 + [("rich", 2, 96, 16384)] * 4 + [("odd", 4, 24, 24576)]
    for number, (model, cards, cpu, memory) in enumerate(kinds):
        annotations = nvidia_json(name := f"{model}-{number}", cards, memory, type=model)["metadata"]["annotations"]
        yield manifests.node(name, {"nvidia.com/gpu": 10 * cards, "cpu": cpu}, annotations=annotations)


def arrivals():
    rng = random.Random(3)
    for number in range(60):
        slices = manifests.nvidia(1, rng.choice([3000, 7000, 12000]), rng.choice([0, 20, 50]))
        cards = rng.choices([slices, manifests.nvidia(1), manifests.nvidia(2), {}], [60, 15, 5, 20 if number else 0])[0]
        models = {"nvidia.com/use-gputype": "rich"} if number % 15 == 5 else {}
        limits = {**cards, "cpu": rng.choice([1, 4, 8]), "memory": f"{rng.choice([2, 30])}Gi"}
        yield manifests.pod(f"p{number}", limits, annotations=models, schedulerName=scheduling.SCHEDULER_NAME)


def place_of(pod):
    shares = pod["metadata"].get("annotations", {}).get("hami.io/vgpu-devices-allocated", "").rstrip(":;").split(":")
    return pod["spec"].get("nodeName"), [int(share.split(",")[0].rpartition("-")[2]) for share in shares if share]


async def test_the_live_services_and_the_simulator_make_the_same_placements(cluster, monkeypatch):
    def steering(*arguments, **options):
        """The filter gets every pod; an entry with no verbs names the resources that kube-scheduler must ignore."""
        placer, binder = usual(*arguments, **options)
        return [placer, binder, {"urlPrefix": placer["urlPrefix"], "managedResources": placer.pop("managedResources")}]

    usual = scheduling.extenders
    monkeypatch.setattr(scheduling, "extenders", steering)
    await asyncio.gather(*(add_vendor_node(cluster, node) for node in fleet()))
    await scheduling.start_hami(cluster, flags={"scheduler-filter": ["--node-scheduler-policy=least-waste"]})

    files = {"nodes": fleet(), "workload": arrivals()}
    flags = [f"--{flag}={cluster.write(f'{flag}.json', json.dumps(list(items)))}" for flag, items in files.items()]

    def simulate(policy):
        output = CliRunner().invoke(app, ["simulate", *flags, f"--policy={policy}", "--no-departures", "--json"]).stdout
        return [(each["node"], each["cards"]) for each in json.loads(output)["placements"]]

    expected, live = simulate("least-waste"), []
    for pod, (node, _) in zip(arrivals(), expected, strict=True):
        name = (await cluster.create(pod))["metadata"]["name"]
        await cluster.until_pod(name, "Bound" if node else "Unschedulable")
        live.append(place_of(await cluster.pod(name)))
    assert live == expected != simulate("binpack/binpack")
