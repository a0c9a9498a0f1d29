"""From the command's files and flags to fleets, and the one list of pods that each of them is offered."""

import itertools
import random
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from hami_cli.manifests import Manifest, read_manifests
from hami_cli.simulate import objects, openb
from hami_cli.simulate.model import MAX_PODS, Fleet, Job, Template
from hami_cli.simulate.sheet import InputError, is_sheet
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.distribution import shapes_of
from hami_sdk.engine.score.least_waste.stranded import cards_asked, in_service
from hami_sdk.vendors.registry import Vendors

HOUR = 3600


def read_inputs(
    node_files: Sequence[str], workload_files: Sequence[str], vendors: Vendors, scheduler_name: str
) -> tuple[list[Fleet], list[Job]]:
    """A dump's pods are placed anew if it is also a workload. Otherwise they stay where they are."""

    @cache  # Standard input can be read only once.
    def manifests(path: str) -> list[Manifest]:
        return list(read_manifests([path]))

    replayed, fleets, memories = {Path(path).resolve() for path in workload_files}, [], set[int]()
    for path in node_files:
        if is_sheet(path):
            fleet = openb.read_fleet(path, vendors)
        else:
            fleet = objects.read_fleet(path, manifests(path), with_residents=Path(path).resolve() not in replayed)
        ledger, _ = fleet.build_ledger(vendors)
        if not capacity(ledger):
            faults = (f"; on {node.name}, {fault}" for node in ledger.nodes.values() for fault in node.faults.values())
            raise InputError(f"{path}: none of its {len(ledger.nodes)} nodes has a usable card{next(faults, '')}")
        memories.update(*(table.memory[table.listed].tolist() for table in ledger.tables.values()))
        fleets.append(fleet)

    def jobs_in(path: str) -> Iterator[Job]:
        if is_sheet(path):
            exact, memory = all(fleet.from_sheet for fleet in fleets), min(memories) if len(memories) == 1 else None
            return openb.read_jobs(path, vendors, exact_models=exact, card_memory=memory)
        for fleet in fleets:
            fleet.quotas = [*fleet.quotas, *objects.read_quotas(manifests(path))]
        return objects.read_jobs(manifests(path), vendors, scheduler_name)

    if not (jobs := _limited(itertools.chain.from_iterable(map(jobs_in, workload_files)))):
        raise InputError(f"{', '.join(workload_files)}: there are no pods to place; name some with --workload")
    return fleets, jobs


def _limited(jobs: Iterator[Job]) -> list[Job]:
    if len(taken := list(itertools.islice(jobs, MAX_PODS + 1))) > MAX_PODS:
        raise InputError(f"the workload has more than the limit of {MAX_PODS} pods")
    return taken


def capacity(ledger: Ledger) -> int:
    return sum(int(in_service(table).sum()) for table in ledger.tables.values())


def size_of(template: Template, ledger: Ledger, vendors: Vendors) -> float:
    """How many of that fleet's average cards the pod asks for."""
    shapes = () if template.refusal else shapes_of(vendors.read_pod_request(template.pod))
    tables = ((shape, ledger.tables.get(shape.vendor.device_pool)) for shape in shapes)
    return sum(cards_asked(shape.fit_context(table)) for shape, table in tables if table and table.listed.any())


def resample(jobs: Sequence[Job], fleet: Fleet, vendors: Vendors, load: float, hours: float, seed: int) -> list[Job]:
    """Shuffles the pods and draws more at random, until they ask for `load` percent of the fleet's cards.

    With `hours`, each then lives for a random time with a mean of one hour, and new ones keep arriving at the rate
    that holds the load steady. Lifetimes with no memory make the first batch a steady state from the start.
    """
    ledger, rng = fleet.build_ledger(vendors)[0], random.Random(seed)
    sizes = {template: size_of(template, ledger, vendors) for template in {job.template for job in jobs}}
    if not any(sizes.values()):
        raise InputError(f"--load needs pods that ask for the cards of {fleet.name}, and the workload has none")
    extra = (rng.choice(jobs) for _ in itertools.count())
    copies = (job._replace(name=f"{job.name}-copy-{number}") for number, job in enumerate(extra, start=1))
    draws, wanted = itertools.chain(rng.sample(jobs, len(jobs)), copies), capacity(ledger) * load / 100

    def first_batch() -> Iterator[Job]:
        asked = 0.0
        while asked < wanted:
            yield (job := next(draws))
            asked += sizes[job.template]

    batch = _limited(first_batch())
    if not hours:
        return batch
    gaps = (rng.expovariate(len(batch) / HOUR) for _ in itertools.count())
    later = itertools.takewhile(lambda time: time < hours * HOUR, itertools.accumulate(gaps))
    timed = itertools.chain(((0.0, job) for job in batch), zip(later, draws, strict=False))
    return _limited(job._replace(arrival=time, duration=rng.expovariate(1 / HOUR)) for time, job in timed)
