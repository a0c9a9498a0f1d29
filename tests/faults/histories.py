"""Seeded histories full of faults: `python -m tests.faults.histories [COUNT] [--first SEED]`.

A seed always gives the same history, so a failure is replayed with `1 --first SEED`.
"""

import argparse
import gc
import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

from tests.faults.claim_histories import ClaimStorm
from tests.faults.crowded_histories import Crowd
from tests.faults.move_histories import Shuffle
from tests.faults.node_histories import Rush
from tests.faults.queue_histories import QueueStorm
from tests.faults.storm import Storm
from tests.support import virtual_time

_BETWEEN_REPORTS = 5000


class Outcome(NamedTuple):
    violations: list
    binds: int
    faults: Counter
    last_version: int


class _Errors(logging.Handler):
    """Our services log an exception of their own and go on, but in a history it is a violation."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.violations = []

    def emit(self, record):
        if record.exc_info:
            self.violations.append(f"a service failed: {self.format(record)}")


def play(seed, kind=Storm):
    async def history():
        world = kind(seed)
        violations = await world.play() + errors.violations
        bound = {pod["metadata"]["uid"] for _, _, pod in world.server.history["pods"] if pod["spec"].get("nodeName")}
        return Outcome(violations, len(bound), world.faults, world.server.version)

    logging.disable(logging.WARNING)
    logging.getLogger().addHandler(errors := _Errors())
    try:
        return virtual_time.run(history())
    except Exception as error:
        error.add_note(f"in the history of seed {seed}")
        raise
    finally:
        logging.getLogger().removeHandler(errors)
        logging.disable(logging.NOTSET)


def _collect_seldom():
    gc.freeze()
    gc.set_threshold(50_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="processes; one for each core by default")
    parser.add_argument("--node", dest="kind", action="store_const", const=Rush, default=Storm, help="of one busy node")
    parser.add_argument("--moves", dest="kind", action="store_const", const=Shuffle, help="in which pods are moved")
    parser.add_argument("--queues", dest="kind", action="store_const", const=QueueStorm, help="with Queues and holds")
    parser.add_argument("--claims", dest="kind", action="store_const", const=ClaimStorm, help="with ResourceClaims")
    parser.add_argument("--crowded", dest="kind", action="store_const", const=Crowd, help="in which plans overlap")
    arguments = parser.parse_args()
    seeds, failed, binds, faults = range(arguments.first, arguments.first + arguments.count), 0, 0, Counter()
    with ProcessPoolExecutor(arguments.jobs, initializer=_collect_seldom) as pool:
        for played, outcome in enumerate(pool.map(partial(play, kind=arguments.kind), seeds, chunksize=25), 1):
            failed, binds, faults = failed + bool(outcome.violations), binds + outcome.binds, faults + outcome.faults
            for violation in outcome.violations[:3]:
                print(f"seed {seeds[played - 1]}: {violation}", flush=True)
            if played % _BETWEEN_REPORTS == 0 or played == len(seeds):
                print(f"{failed} of {played} histories failed; {binds} pods bound, {faults.total()} faults", flush=True)
    print(", ".join(f"{name}: {count}" for name, count in faults.most_common()))
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
