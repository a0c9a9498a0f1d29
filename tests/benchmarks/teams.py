"""Waits and lost work under fixed limits, under guarantees, and with no Queues.

Usage: python -m tests.benchmarks.teams JOBS [--nodes 154]

JOBS is a CSV file for `hami simulate`, with a `namespace` column. Each namespace gets an equal part of the cards.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from hami_lab.queues import queue
from tests.support.queues import guarantee, limit

_CARDS = 8


def simulate(jobs, nodes, queues, policy):
    with tempfile.TemporaryDirectory() as folder:
        fleet, manifests = Path(folder, "nodes.csv"), Path(folder, "queues.yaml")
        rows = [f"n{number},96000,786432,{_CARDS},V100" for number in range(nodes)]
        fleet.write_text("\n".join(["sn,cpu_milli,memory_mib,gpu,model", *rows]))
        manifests.write_text(yaml.dump_all(queues))
        workloads = [f"--workload={file}" for file in ([manifests, jobs] if queues else [jobs])]
        command = [Path(sys.executable).with_name("hami"), "simulate", f"--nodes={fleet}", *workloads]
        return json.loads(subprocess.check_output([*command, f"--policy={policy}", "--json"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--nodes", type=int, default=154, help=f"of {_CARDS} cards each")
    parser.add_argument("--policy", default="binpack/spread")
    flags = parser.parse_args()
    with flags.jobs.open() as file:
        namespaces = sorted({row["namespace"] for row in csv.DictReader(file)})
    cards = flags.nodes * _CARDS // len(namespaces)
    print(f"{'':14} mean wait, s  the worst team's  evictions  work lost")
    for name, spec in {"fixed limits": limit(cards), "guarantees": guarantee(cards), "no Queues": None}.items():
        queues = [queue(namespace, **spec) for namespace in namespaces] if spec else []
        result = simulate(flags.jobs, flags.nodes, queues, flags.policy)
        teams = result["teams"]
        worst = max(team["waiting_seconds"]["mean"] for team in teams)
        lost, done = (sum(team[key] for team in teams) for key in ("lost_card_hours", "card_hours"))
        waits = f"{result['waiting_seconds']['mean']:12.1f} {worst:17.1f}"
        evictions = sum(team["evictions"] for team in teams)
        print(f"{name:14} {waits} {evictions:10} {lost / (lost + done):10.2%}", flush=True)


if __name__ == "__main__":
    main()
