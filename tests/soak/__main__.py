"""A soak on the real control plane: pods come and go while programs are killed, paused and restarted.

A seed fixes the upsets and their order, but real processes never repeat a run exactly.
"""

import argparse
import logging
import sys

import uvloop

from tests.soak.soak import MOST_GROWTH_MIB, TENTHS_OF_WARM_UP, run
from tests.soak.upsets import PROGRAMS


def _show_progress(soak):
    counts, memory = soak.judge.counts, " ".join(f"{series[-1]:.1f}" for series in soak.memory.values())
    print(
        f"{soak.seconds:5.0f} s: {counts['pods created']} pods, {counts['pods bound']} bound, "
        f"{soak.upsets.done.total()} upsets, {len(soak.judge.violations)} violations; MiB: {memory}",
        flush=True,
    )


def _report(soak):
    judge = soak.judge
    print("\nCounts")
    counts = {**judge.counts, "pods refused at admission, for quota": soak.tenants.refused_at_admission}
    counts |= {f"pods bound while {leader} led": count for leader, count in judge.bound_under.items()}
    for what, count in counts.items():
        print(f"{count:7} {what}")
    print(f"\n{soak.upsets.done.total()} upsets")
    for (target, kind), count in sorted(soak.upsets.done.items()):
        print(f"{count:7} {target}: {kind}")
    print(f"\n{len(soak.failures)} pods failed on their node", *soak.failures, sep="\n  ")
    print(f"\nResident MiB after each tenth; from tenth {TENTHS_OF_WARM_UP} on it may grow by {MOST_GROWTH_MIB}")
    for name, series in soak.memory.items():
        print(f"  {name:17}", *(f"{mib:6.1f}" for mib in series))
    print("\nSeconds until each audit was clean:", *(f"{seconds:.0f}" for seconds in soak.seconds_to_settle))
    print(f"{len(judge.violations)} violations in {soak.seconds:.0f} s")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--upsets", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=PROGRAMS, help="upset only these programs")
    parser.add_argument("--claims", action="store_true", help="many NVIDIA pods ask through a ResourceClaim")
    parser.add_argument("--moves", action="store_true", help="Deployments run too, and their replicas may be moved")
    arguments = parser.parse_args()
    if arguments.pods < 1 or arguments.upsets < 0:
        parser.error("--pods must be 1 or more, and --upsets 0 or more")
    logging.getLogger("hami_sdk.kube.watch").setLevel(logging.ERROR)  # the kubelets', whenever the API server is away
    plan = arguments.pods, arguments.upsets, arguments.seed, _show_progress, arguments.only
    soak = uvloop.run(run(*plan, with_claims=arguments.claims, with_moves=arguments.moves))
    _report(soak)
    sys.exit(bool(soak.judge.violations))


if __name__ == "__main__":
    main()
