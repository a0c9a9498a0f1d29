"""`hami demo`, run as a user runs it."""

import json
import re
import signal
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from hami_cli import main
from hami_cli.demo import Demo
from hami_cli.demo_story import CASES, GPU_NODE, Outcome, Tenancy, fault
from hami_lab.binaries import fetch_binaries
from hami_lab.machine.machine import why_no_machine
from hami_lab.process import run
from hami_lab.workspace import Workspace
from hami_sdk.model.errors import HamiError
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share
from tests.support.builders import nvidia_json, pod_json, quota_json

DEMO = [sys.executable, "-c", f"from {main.__name__} import main; main()", "demo"]
ALL_WELL = "All 12 pods got what they should"


@pytest.fixture
async def terminal():
    await fetch_binaries()  # the demo is started with a bare environment, which may lack the way to conda-forge
    async with AsyncExitStack() as resources:
        yield Workspace(resources)


async def start_demo(terminal, *flags):
    return await terminal.start("demo", [*DEMO, *flags])


async def shows(terminal, demo, pattern):
    return await terminal.until(f"the demo to print {pattern}", lambda: re.search(pattern, demo.log()), 200)


def process_table():
    """For each live process, by its pid and start time: its parent's pid."""
    table = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if fields[0] != "Z":
                table[int(stat.parent.name), fields[19]] = int(fields[1])
    return table


def descendants(pid, table):
    children = {process for process, parent in table.items() if parent == pid}
    return children.union(*(descendants(child, table) for child, _ in children))


async def end(terminal, demo, number):
    """Returns the exit status, once everything that the demo had started is gone too."""
    started = descendants(demo.pid, process_table())
    assert len(started) >= 3
    demo.send(number)
    status = await demo.wait()
    await terminal.until("its programs to end", lambda: started.isdisjoint(process_table()), 30)
    return status


async def kubectl(terminal, demo, *arguments):
    kubeconfig = await shows(terminal, demo, r"export KUBECONFIG=(\S+)")
    command = [await fetch_binaries() / "kubectl", f"--cache-dir={terminal.folder}", *arguments]
    return await run(*command, env={"KUBECONFIG": kubeconfig[1]})


async def hami(terminal, demo, *arguments):
    kubeconfig = await shows(terminal, demo, r"export KUBECONFIG=(\S+)")
    return await run(*DEMO[:-1], *arguments, env={"KUBECONFIG": kubeconfig[1]})


async def test_it_shows_tenants_limits_and_reasons_and_exits_0(terminal):
    output = await run(*DEMO)

    assert ALL_WELL in output
    assert "the kubelet's side of the plugin socket are simulated" in output
    assert re.search(r"28000 / 40960 +chat, notebook", output)
    assert re.search(r"chat +20000 MiB, 40% cores +CUDA_DEVICE_MEMORY_LIMIT_0=20000m", output)
    assert re.search(r"speech .*_LIMIT_0=6000m\n(.*\n){2} +through a DRA ResourceClaim", output)
    assert re.search(r"ocr +10000 MiB +npu-0: 16384 MiB", output)
    assert re.search(r"too-big .* waits\n.*CardInsufficientMemory(.*\n)+.*ask for 13,384 MiB or less", output)
    assert re.search(r"sweep-\d was evicted because queue\s+research(.*\n)+ +research +2 +3 +1\n", output)
    assert re.search(r"wrong-unit .* refused\n.*ErrInvalidDeviceRequest", output)
    assert max(map(len, output.splitlines())) <= 80


async def test_a_kept_cluster_does_what_the_demo_suggests_and_goes_with_ctrl_c(terminal):
    demo = await start_demo(terminal, "--keep")
    example = Path((await shows(terminal, demo, r"kubectl apply -f (\S+)"))[1])

    await kubectl(terminal, demo, "apply", "-f", example)
    await shows(terminal, demo, r"✓ mine .*CUDA_DEVICE_MEMORY_LIMIT_0=5000m")
    assert "too little free memory" in await hami(terminal, demo, "explain", "too-big")
    await kubectl(terminal, demo, "delete", "pod", "whole-card")
    await shows(terminal, demo, r"✓ too-big .*CUDA_DEVICE_MEMORY_LIMIT_0=32000m")

    assert await end(terminal, demo, signal.SIGINT) == 0
    assert not example.parent.exists()


async def test_a_dump_becomes_the_fleet_with_its_cards_states_and_quotas_but_without_its_pods(terminal):
    nodes = [nvidia_json(f"n{number}", 1, annotations={"hami.io/device-cordon": "n0-0"}) for number in range(150)]
    for node in nodes[1:-2]:  # There are more of them than the lab's client has connections.
        node["spec"] = {"unschedulable": True}
    nodes[-2]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    dump = [{"kind": "Node", **node} for node in nodes]
    dump += [{"kind": "Pod", **pod_json({}, nodeName="n0")}]
    dump += [{"kind": "ResourceQuota", **quota_json({"nvidia.com/gpumem": 7000}, namespace="team")}]
    demo = await start_demo(terminal, "--keep", f"--fleet={terminal.write('dump.json', json.dumps(dump))}")
    example = (await shows(terminal, demo, r"kubectl apply -f (\S+)"))[1]

    assert await kubectl(terminal, demo, "get", "pods", "--all-namespaces", "--output=name") == ""
    await kubectl(terminal, demo, "apply", "-f", example)
    await shows(terminal, demo, r"✓ mine .*n149-0: 5000 MiB")
    assert "7,000" in await hami(terminal, demo, "quota", "-n", "team")
    assert await end(terminal, demo, signal.SIGINT) == 0


@pytest.mark.parametrize(
    ("row", "kubelet", "cause"),
    [("Rack 1,1,1,1", False, "node name 'Rack 1'"), ("a,1,1,0", False, "usable card"), ("a,1,1,1", True, "--kubelet")],
)
def test_a_fleet_that_cannot_run_is_refused_before_anything_starts(tmp_path, row, kubelet, cause):
    (tmp_path / "fleet.csv").write_text(f"sn,cpu_milli,memory_mib,gpu\n{row}\n")
    with pytest.raises(HamiError, match=cause):
        Demo(kubelet, True, str(tmp_path / "fleet.csv"))


async def test_an_interrupted_demo_leaves_nothing_and_does_not_claim_success(terminal):
    demo = await start_demo(terminal)
    await shows(terminal, demo, "✓.*kube-apiserver")
    assert await end(terminal, demo, signal.SIGTERM) == 128 + signal.SIGTERM
    assert ALL_WELL not in demo.log() and "Traceback" not in demo.log()


@pytest.mark.skipif(bool(why_not := why_no_machine()), reason=why_not or "")
async def test_real_containers_print_their_limits_and_do_not_outlive_a_killed_demo(terminal):
    demo = await start_demo(terminal, "--kubelet", "--keep")

    assert "CUDA_DEVICE_MEMORY_LIMIT_0=20000m" in await kubectl(terminal, demo, "logs", "chat")
    assert ALL_WELL in demo.log()
    assert "nvidia-node" in await hami(terminal, demo, "top")

    await end(terminal, demo, signal.SIGKILL)


TRAINING = next(case for case in CASES if case.pod == "training")
SHARES = [Share("GPU-a", "NVIDIA", 24576, 50), Share("GPU-b", "NVIDIA", 24576, 50)]
HANDED = {
    "CUDA_DEVICE_MEMORY_LIMIT_0": "24576m",
    "CUDA_DEVICE_MEMORY_LIMIT_1": "24576m",
    "CUDA_DEVICE_SM_LIMIT": "50",
    "NVIDIA_VISIBLE_DEVICES": "GPU-a,GPU-b",
}


@pytest.mark.parametrize(
    "flaw",
    [
        {"state": "waits"},
        {"node": "amd-node"},
        {"shares": SHARES[:1]},
        {"shares": SHARES[:1] * 2},
        {"handed": {}},
        {"handed": HANDED | {"CUDA_DEVICE_MEMORY_LIMIT_1": "40960m"}},
        {"handed": HANDED | {"NVIDIA_VISIBLE_DEVICES": "GPU-a,GPU-c"}},
    ],
)
def test_anything_but_its_own_share_is_a_fault(flaw):
    right = Outcome("training", TRAINING.limits, "runs", node=GPU_NODE, shares=SHARES, handed=HANDED)
    assert not fault(TRAINING, right)
    assert fault(TRAINING, replace(right, **flaw))


def test_the_wrong_reason_and_an_overbooked_card_are_faults():
    too_big = next(case for case in CASES if case.pod == "too-big")
    assert fault(too_big, Outcome("too-big", too_big.limits, "waits", "4 NodeInsufficientDevice"))
    card = CardRecord("GPU-a", memory=40960, cores=100)
    assert Tenancy(GPU_NODE, card, [("a", SHARES[0]), ("b", SHARES[0])]).overbooked
