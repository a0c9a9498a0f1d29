"""Judges the size advice on a trace of real use: each pod's first half advises, and its second half is the judge.

Usage: python -m tests.benchmarks.advice TRACE

The trace is a CSV file, which may be gzipped, with the columns pod, second, memory_mib and busy_percent. The pods'
requests are not known, so each counts as having a whole card, of as much memory as any pod uses.
"""

import csv
import gzip
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from hami_cli.history import sizes

INTERVAL = 1800  # `hami advise` reads a week in intervals of this many seconds.
SECOND, MEMORY, BUSY = range(3)


def read_halves(path):
    samples = defaultdict(list)
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        for row in csv.DictReader(file):
            samples[row["pod"]].append([float(row[name] or "nan") for name in ("second", "memory_mib", "busy_percent")])
    return [np.array_split(np.array(sorted(rows)), 2) for rows in samples.values() if len(rows) > 1]


def record_of(samples):
    def by_interval(column, function):
        known = samples[~np.isnan(samples[:, column])]
        numbers = known[:, SECOND] // INTERVAL
        return [function(known[numbers == number, column]) for number in np.unique(numbers)]

    busy = by_interval(BUSY, np.mean)
    usual = np.nanquantile(samples[:, BUSY], sizes.CORES_QUANTILE) if busy else 0
    return sizes.Record(INTERVAL, by_interval(MEMORY, np.max), busy, usual)


def main(path):
    halves = read_halves(path)
    card = max(np.nanmax(half[:, MEMORY]) for both in halves for half in both)
    judged = [(sizes.advise_size(record_of(first), 2**31, 100), second) for first, second in halves]
    print(f"{len(judged)} pods; withheld: {dict(Counter(size.withheld for size, _ in judged if size.withheld))}")
    advised = [(size, second) for size, second in judged if not size.withheld]
    smaller = [size.memory for size, _ in advised if size.memory <= 0.9 * card]
    print(f"{len(advised)} advised; {len(smaller)} of them could do with a tenth less than {card:,.0f} MiB")

    chosen = sizes.MEMORY_MARGIN
    for sizes.MEMORY_MARGIN in 0, 0.1, 0.15, 0.25, chosen, 0.6:
        again = [(sizes.advise_size(record_of(first), 2**31, 100), second) for first, second in halves]
        short = sum(np.nanmax(second[:, MEMORY]) > size.memory for size, second in again if not size.withheld)
        print(
            f"memory margin {sizes.MEMORY_MARGIN:4.0%}: {short} run out{' (chosen)' * (chosen == sizes.MEMORY_MARGIN)}"
        )

    chosen = sizes.CORES_MARGIN
    for sizes.CORES_MARGIN in 0, chosen, 0.5:
        again = [(sizes.advise_size(record_of(first), 2**31, 100), second[:, BUSY]) for first, second in halves]
        cores = [(size.cores or 100, busy[~np.isnan(busy)]) for size, busy in again if not size.withheld]
        slowed = [np.mean(busy > advice) for advice, busy in cores if len(busy)]
        print(
            f"cores margin {sizes.CORES_MARGIN:4.0%}: {np.mean([advice for advice, _ in cores]):.0f} cores on average; "
            f"pods want more in {np.mean(slowed):.2%} of the samples, the worst in {max(slowed):.1%}"
            + " (chosen)"
            * (chosen == sizes.CORES_MARGIN)
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
