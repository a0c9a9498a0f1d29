"""From the command's files and flags to fleets, and the one list of pods that each of them is offered."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hami_cli.manifests.files import Level, Manifest, Remark, raise_if_unreadable, read_manifests, source_of
from hami_cli.manifests.objects import quota_warnings
from hami_cli.simulate import objects, openb
from hami_cli.simulate.model import MAX_PODS, Fleet, Job, Template
from hami_cli.simulate.queues import queue_warnings, read_queues
from hami_cli.simulate.sheet import InputError, is_sheet
from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.distribution import shapes_of
from hami_sdk.engine.score.least_waste.stranded import cards_asked, in_service
from hami_sdk.explain.unmatched import unmatched_cordon, unmatched_selectors
from hami_sdk.vendors.registry import Vendors

HOUR = 3600


def read_inputs(
    node_files: Sequence[str],
    workload_files: Sequence[str],
    vendors: Vendors,
    scheduler_name: str,
    remarks: list[Remark],
) -> tuple[list[Fleet], list[Job]]:
    """A dump's pods are placed anew if the workload has them too. Otherwise they stay where they are."""
    # Each file is read once, since standard input can be read no more often.
    paths = dict.fromkeys([*node_files, *workload_files])
    files = {path: _read_manifests(path, remarks) for path in paths if not is_sheet(path)}
    manifests = [each for path in workload_files for each in files.get(path, ())]
    placed_anew = set(map(objects.identity, objects.makers_of_pods(manifests)))
    for manifest in itertools.chain.from_iterable(files.values()):
        for quota in objects.read_quotas([manifest]) if manifest.kind == "ResourceQuota" else ():
            texts = (f"{manifest.title}: {text}" for text in quota_warnings(quota, vendors))
            remarks += (Remark(Level.WARNING, manifest.source, text) for text in texts)
    fleets, memories = [], set[int]()
    for path in node_files:
        if is_sheet(path):
            fleet = openb.read_fleet(path, vendors, remarks)
        else:
            fleet = objects.read_fleet(path, files[path], placed_anew)
        ledger = usable_ledger(fleet, vendors)
        memories.update(*(table.memory[table.listed].tolist() for table in ledger.tables.values()))
        fleet.quotas = [*fleet.quotas, *objects.read_quotas(manifests)]
        others = (each for file in workload_files if file != path for each in files.get(file, ()))
        fleet.objects = [*fleet.objects, *(each.content for each in others if each.kind not in ("Node", "Pod"))]
        fleet.queues = read_queues([*files.get(path, ()), *manifests], remarks)
        fleets.append(fleet)

    def jobs_in(are_sheets: bool, paths: Iterable[str]) -> Iterator[Job]:
        if are_sheets:
            exact, memory = all(fleet.from_sheet for fleet in fleets), min(memories) if len(memories) == 1 else None
            for path in paths:
                yield from openb.read_jobs(path, vendors, remarks, exact_models=exact, card_memory=memory)
        else:  # Manifests are read together, since one file may refer to an object in another.
            together = [each for path in paths for each in files[path]]
            yield from objects.read_jobs(together, vendors, scheduler_name, remarks)

    groups = itertools.groupby(workload_files, is_sheet)
    jobs = _limited(itertools.chain.from_iterable(itertools.starmap(jobs_in, groups)))
    raise_if_unreadable([remark for remark in remarks if remark.source in map(source_of, files)])
    if not jobs:
        causes = "".join(f"; {remark.text}" for remark in remarks[:1] if remark.level is Level.NOT_CHECKED)
        raise InputError(f"{', '.join(workload_files)}: there are no pods to place; name some with --workload{causes}")
    for fleet in fleets:
        fleet.namespaces = {template.pod.metadata.namespace for template in first_of_each_template(jobs)}
    return fleets, jobs


def read_fleet(path: str, vendors: Vendors, remarks: list[Remark]) -> Fleet:
    if is_sheet(path):
        return openb.read_fleet(path, vendors, remarks)
    return objects.read_fleet(path, _read_manifests(path, remarks))


def _read_manifests(path: str, remarks: list[Remark]) -> list[Manifest]:
    """One odd file does not stop a folder, but a file that was named must be read in full."""
    manifests = read_manifests([path], remarks)
    raise_if_unreadable([remark for remark in remarks if remark.source == source_of(path)])
    return manifests


def usable_ledger(fleet: Fleet, vendors: Vendors) -> Ledger:
    ledger, _ = fleet.build_ledger(vendors)
    if not capacity(ledger):
        why = next((f"; on {name}, {why}" for name, why in out_of_service(ledger).items()), "")
        raise InputError(f"{fleet.name}: none of its {len(ledger.nodes)} nodes has a usable card{why}")
    return ledger


def out_of_service(ledger: Ledger) -> dict[str, str]:
    """Returns, for each node that has cards which do not count, why they do not."""
    found = {}
    for name, node in ledger.nodes.items():
        cards = [card for pool in node.cards.values() for card in pool]
        if node.out_of_service and (cards or node.faults):
            found[name] = f"the node is {node.out_of_service}"
        elif node.closed:
            found[name] = next(iter(node.closed.values())).detail
        elif count := sum(not in_service(card) for card in cards):
            found[name] = f"{count} of its {len(cards)} cards {'is' if count == 1 else 'are'} unhealthy or cordoned"
    return found


def likely_mistakes(fleet: Fleet, jobs: Sequence[Job], vendors: Vendors) -> Iterator[Remark]:
    ledger, _ = fleet.build_ledger(vendors)
    found = [f"Node {node.key}: {text}" for node in fleet.nodes if (text := unmatched_cordon(node, ledger))]
    # Many pods may have the same mistake, so it is given once, with the first of them.
    first_pod: dict[str, str] = {}
    for template, name in first_of_each_template(jobs).items():
        for text in unmatched_selectors(template.pod, vendors, ledger):
            first_pod.setdefault(text, name)
    found += (f"pod {name}: {text}" for text, name in first_pod.items())
    found += queue_warnings(fleet, fleet.build_fairness(ledger))
    return (Remark(Level.WARNING, fleet.name, text) for text in found)


def first_of_each_template(jobs: Sequence[Job]) -> dict[Template, str]:
    names: dict[Template, str] = {}
    for job in jobs:
        names.setdefault(job.template, job.name)
    return names


def jobs_on(fleet: Fleet, jobs: Sequence[Job], vendors: Vendors) -> Sequence[Job]:
    """Gives each DaemonSet its pods on that fleet."""

    def pods_of(job: Job) -> Iterator[Job]:
        if not job.template.on_every_node:
            yield job
            return
        ledger, _ = fleet.build_ledger(vendors)
        allowed = feasible(ledger, vendors.read_constraints(job.template.pod), NODE_RULES)
        for node in fleet.nodes:
            if allowed[ledger.nodes[node.key].row]:
                yield job._replace(name=f"{job.name}-{node.key}", template=replace(job.template, pinned_to=node.key))

    if not (found := _limited(itertools.chain.from_iterable(map(pods_of, jobs)))):
        raise InputError(f"{fleet.name}: there are no pods to place, since no node there may run the DaemonSets")
    return found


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
    daemons = [job._replace(arrival=0) for job in jobs if job.template.on_every_node]  # They are not drawn.
    jobs = [job for job in jobs if not job.template.on_every_node]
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
        return daemons + batch
    gaps = (rng.expovariate(len(batch) / HOUR) for _ in itertools.count())
    later = itertools.takewhile(lambda time: time < hours * HOUR, itertools.accumulate(gaps))
    timed = itertools.chain(((0.0, job) for job in batch), zip(later, draws, strict=False))
    return daemons + _limited(job._replace(arrival=time, duration=rng.expovariate(1 / HOUR)) for time, job in timed)
