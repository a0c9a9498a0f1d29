"""How much of the openb fleet each policy allocates. Usage: python -m tests.benchmarks.packing DATA_FOLDER

The folder holds openb_node_list_gpu_node.csv and any openb_pod_list_*.csv, from the data/csv folder of
github.com/hkust-adsl/kubernetes-scheduler-simulator.
"""

import argparse
import time
from pathlib import Path
from statistics import mean

from hami_cli.config import load_vendors
from hami_cli.simulate.inputs import read_inputs, resample
from hami_cli.simulate.study import parse_policy, run_all


def waits_for_several_cards(run):
    outcomes = zip(run.outcome.places, run.outcome.waits, strict=True)
    return [wait for place, wait in outcomes if place and len(place[1]) > 1] or [0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workloads", nargs="+", help="as in `default cpu250`; the default is all")
    parser.add_argument("--policies", nargs="+", default=["binpack/spread", "binpack/binpack", "least-waste"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(1, 6))
    parser.add_argument("--load", type=float, default=100)
    parser.add_argument("--hours", type=float, default=0, help="of arrivals and departures; 0 for the paper's method")
    parser.add_argument("--no-steering", action="store_true")
    parser.add_argument("--no-holds", action="store_true")
    flags, vendors = parser.parse_args(), load_vendors("")
    found = sorted(file.stem.removeprefix("openb_pod_list_") for file in flags.folder.glob("openb_pod_list_*.csv"))
    print(
        f"{'workload':12} {'policy':16} allocated   least    most  mean wait, s  several cards: mean  longest  CPU, s"
    )
    for workload in flags.workloads or found:
        files = [str(flags.folder / f"openb_{name}.csv") for name in ("node_list_gpu_node", f"pod_list_{workload}")]
        fleets, rows = read_inputs(files[:1], files[1:], vendors, "", [])
        draws = [resample(rows, fleets[0], vendors, flags.load, flags.hours, seed) for seed in flags.seeds]
        for policy in flags.policies:
            start, options = time.process_time(), {"departures": flags.hours > 0, "steering": not flags.no_steering}
            options["holds"] = not flags.no_holds
            runs = [run for jobs in draws for run in run_all(fleets, [parse_policy(policy)], jobs, vendors, **options)]
            seconds, percents = (time.process_time() - start) / len(runs), [r.outcome.allocated_percent for r in runs]
            figures = f"{mean(percents):9.2f} {min(percents):7.2f} {max(percents):7.2f}"
            wait = mean(run.waits["mean"] for run in runs)
            several = [waits_for_several_cards(run) for run in runs]
            figures += f" {wait:13.1f} {mean(map(mean, several)):20.0f} {mean(map(max, several)):8.0f}"
            print(f"{workload:12} {policy:16} {figures} {seconds:7.1f}", flush=True)


if __name__ == "__main__":
    main()
