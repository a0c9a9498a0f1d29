"""Runs every fleet under every policy."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rich.console import Console
from rich.progress import Progress

from hami_cli.simulate.causes import unplaced_by_cause
from hami_cli.simulate.cluster import Cluster
from hami_cli.simulate.inputs import jobs_on, out_of_service
from hami_cli.simulate.model import Fleet, Job
from hami_cli.simulate.moves import DefragSettings
from hami_cli.simulate.replay import Replay
from hami_cli.simulate.results import Run
from hami_cli.simulate.teams import teams_of
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.policy import CARD_POLICIES, LEAST_WASTE, NODE_POLICIES, DefaultPolicy, unknown_words
from hami_sdk.vendors.registry import Vendors


def parse_policy(text: str) -> DefaultPolicy:
    """`NODE/CARD` are the filter's two flags."""
    node, slash, card = (part.strip() for part in text.partition("/"))
    if node not in NODE_POLICIES or unknown_words(card, CARD_POLICIES) or (slash and not card):
        raise ConfigError(
            f"--policy {text!r}: write {LEAST_WASTE} or NODE/CARD, where NODE is one of {', '.join(NODE_POLICIES)} "
            f"and CARD is a comma list of {', '.join(CARD_POLICIES)}"
        )
    return DefaultPolicy(node, card) if card else DefaultPolicy(node)


def run_all(
    fleets: Sequence[Fleet],
    policies: Sequence[DefaultPolicy],
    jobs: Sequence[Job],
    vendors: Vendors,
    *,
    departures: bool,
    steering: bool = True,
    preemption: bool = False,
    holds: bool = True,
    defrag: DefragSettings | None = None,
) -> Iterator[Run]:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        workloads = [jobs_on(fleet, jobs, vendors) for fleet in fleets]
        task = progress.add_task("", total=len(policies) * sum(map(len, workloads)))
        for fleet, own_jobs in zip(fleets, workloads, strict=True):
            for policy in policies:
                name = LEAST_WASTE if policy == DefaultPolicy(LEAST_WASTE) else "/".join(policy)
                progress.update(task, description=name)
                cluster = Cluster(fleet, vendors, policy, steering=steering, preemption=preemption, defrag=defrag)
                replay = Replay(cluster, own_jobs, partial(progress.advance, task), holds=holds)
                outcome = replay.with_departures() if departures else replay.without_departures()
                unplaced = [job for job, place in zip(own_jobs, outcome.places, strict=True) if place is None]
                causes = []
                if unplaced:
                    empty = Cluster(replace(fleet, residents=[]), vendors, policy, steering=False, preemption=False)
                    causes = unplaced_by_cause(unplaced, cluster, empty)
                teams = teams_of(own_jobs, outcome, cluster.fairness.queue_of)
                yield Run(fleet, name, departures, own_jobs, outcome, causes, out_of_service(cluster.ledger), teams)
