"""Compares the working tree's engine with another revision's: `python -m tests.benchmarks.regression [--base main]`.

Each revision runs its own `tests.benchmarks.engine`, in alternating rounds, and the cases that both have are compared.
It exits 1 if a case is over 5% slower, and in every round.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SDK = "libs/hami_sdk/src"


def medians(tree, pattern):
    command = [sys.executable, "-m", "tests.benchmarks.engine", pattern, "--json"]
    environment = os.environ | {"PYTHONPATH": str(Path(tree, SDK))}
    return json.loads(subprocess.run(command, cwd=tree, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="^fits|of eight|^containers|^no room$", help="for names of cases")
    parser.add_argument("--base", default="main")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as base:
        archive = subprocess.run(["git", "archive", options.base], cwd=ROOT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x", "-C", base], input=archive.stdout, check=True)
        rounds = [(medians(base, options.pattern), medians(ROOT, options.pattern)) for _ in range(options.rounds)]
    slower = False
    base_cases, our_cases = rounds[0]
    for case in (case for case in base_cases if case in our_cases):
        changes = [new[case] / old[case] - 1 for old, new in rounds]
        flagged = statistics.median(changes) > 0.05 and min(changes) > 0
        slower |= flagged
        spread = f"(rounds: {min(changes):+.0%} to {max(changes):+.0%})"
        print(f"{case:28} {statistics.median(changes):+6.1%}  {spread}{'  SLOWER' if flagged else ''}")
    sys.exit(slower)


if __name__ == "__main__":
    main()
