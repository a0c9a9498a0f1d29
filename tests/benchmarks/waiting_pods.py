"""How the processor time of `simulate` grows with the pods that wait. Usage: python -m tests.benchmarks.waiting_pods

Pods arrive at a small fleet much faster than they end, so nearly all of them wait. They come in many sizes, as a real
trace's do. The digest covers every placement and every wait, so it tells whether a change has altered any.
"""

import argparse
import random
import tempfile
import time
import zlib
from pathlib import Path

from hami_cli.config import load_vendors
from hami_cli.simulate.inputs import read_inputs
from hami_cli.simulate.moves import DefragSettings
from hami_cli.simulate.study import parse_policy, run_all
from hami_sdk.model.queues import QUEUE_GROUP

_TEAMS = 8
_QUEUE = """---
apiVersion: {group}/v1alpha1
kind: Queue
metadata: {{name: team-{number}}}
spec: {{namespaces: [team-{number}], cards: [{{guarantee: {cards}}}]}}
"""


def nodes_sheet(nodes):
    return ["sn,cpu_milli,memory_mib,gpu,model", *(f"n{number},96000,393216,8,A100" for number in range(nodes))]


def pods_sheet(pods, sizes, teams):
    """With `sizes` of 0, nearly every pod has a size of its own."""
    rng = random.Random(1)

    def size():
        shares = [(1, rng.randrange(5, 100) * 10), (1, 1000), (rng.choice([2, 4, 8]), 1000)]
        count, milli = rng.choices(shares, [50, 45, 5])[0]
        return f"{rng.randrange(10, 120) * 100},{rng.randrange(4, 48) * 1024},{count},{milli}"

    choices = [size() for _ in range(sizes)]
    yield "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,namespace"
    for number in range(pods):
        start = number // 10
        times = f"{start},{start + rng.randrange(60, 7200)}"
        yield f"p{number},{rng.choice(choices) if sizes else size()},{times},team-{rng.randrange(teams)}"


def write_inputs(folder, pods, flags):
    """Returns the files of the fleet, and those of the workload."""
    teams = _TEAMS if flags.queues else 1
    (folder / "nodes.csv").write_text("\n".join(nodes_sheet(flags.nodes)))
    (folder / "pods.csv").write_text("\n".join(pods_sheet(pods, flags.sizes, teams)))
    queues = (
        _QUEUE.format(group=QUEUE_GROUP, number=number, cards=flags.nodes * 8 // teams) for number in range(teams)
    )
    (folder / "queues.yaml").write_text("".join(queues))
    workload = ["pods.csv", "queues.yaml"] if flags.queues else ["pods.csv"]
    return [str(folder / "nodes.csv")], [str(folder / name) for name in workload]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", nargs="+", type=int, default=[2000, 12000])
    parser.add_argument("--nodes", type=int, default=20, help="of 8 cards each")
    parser.add_argument("--sizes", type=int, default=0, help="different requests; by default each pod has its own")
    parser.add_argument("--policy", default="binpack/spread")
    parser.add_argument("--queues", action="store_true", help=f"{_TEAMS} teams with equal guarantees")
    parser.add_argument("--defrag", action="store_true")
    flags, vendors = parser.parse_args(), load_vendors("")
    print("    pods  most waiting  CPU, s  times the first  allocated, %  mean wait, s  digest")
    first = None
    for pods in flags.pods:
        with tempfile.TemporaryDirectory() as folder:
            files, began = write_inputs(Path(folder), pods, flags), time.process_time()
            fleets, jobs = read_inputs(*files, vendors, "", [])
        defrag = DefragSettings() if flags.defrag else None
        (run,) = run_all(fleets, [parse_policy(flags.policy)], jobs, vendors, departures=True, defrag=defrag)
        seconds, outcome = time.process_time() - began, run.outcome
        first, digest = first or seconds, zlib.crc32(repr((outcome.places, outcome.waits)).encode())
        speed = f"{pods:8} {max(outcome.timeline[2::3]):13.0f} {seconds:7.1f} {seconds / first:16.1f}"
        print(f"{speed} {outcome.allocated_percent:13.2f} {run.waits['mean']:13.0f}  {digest:08x}", flush=True)


if __name__ == "__main__":
    main()
