"""One run: pods come and go through upsets, and after every thousand all falls quiet for an audit."""

import asyncio
import random
import re
import shutil
import signal
import tempfile
import time
from collections import defaultdict
from functools import partial

from hami_lab.claims import WITH_CAPACITY
from hami_lab.cluster import open_cluster
from tests.soak.audit import discrepancies
from tests.soak.deployment import deploy
from tests.soak.fleet import LOCK, key_of
from tests.soak.judge import Judge, was_refused
from tests.soak.kubelets import Kubelets
from tests.soak.record import API_SERVER_FLAG, Record, node_of
from tests.soak.tenants import Tenants
from tests.soak.upsets import PROGRAMS, Upsets

MOST_GROWTH_MIB, TENTHS_OF_WARM_UP = 12, 3
_PODS_BETWEEN_AUDITS = 1000
_SECONDS_BETWEEN_COMPARISONS = 80  # This is longer than kube-scheduler waits before it renews a broken watch.
_SECONDS_TO_SETTLE = 200  # less than the five minutes after which kube-scheduler would retry a forgotten pod by itself


def leaks(memory):
    """`memory` has, for each program, a figure for each tenth of the run."""
    for name, series in memory.items():
        if (growth := max(series[TENTHS_OF_WARM_UP - 1 :]) - series[TENTHS_OF_WARM_UP - 1]) > MOST_GROWTH_MIB:
            yield f"{name} grew by {growth:.1f} MiB after its warm-up; the bound is {MOST_GROWTH_MIB}"


class Soak:
    def __init__(self, cluster, deployment, record, tasks, seed, upsets, programs):
        self._cluster, self._deployment, self._record = cluster, deployment, record
        self._diary = cluster.resources.enter_context((cluster.folder / "soak.log").open("w", buffering=1))
        self._began = time.monotonic()
        self.judge = Judge(record, deployment.hosts)
        self.tenants = Tenants(cluster, record, random.Random(seed), tasks, with_claims=deployment.dra)
        self.upsets = Upsets(cluster, deployment, self.judge, random.Random(seed), upsets, programs, self._note)
        Kubelets(cluster.api, record, self.judge, deployment.real_nodes, tasks)
        self.memory, self.seconds_to_settle = defaultdict(list), []
        self.failures = []  # Each says which pod its kubelet failed, why, and during which upsets.
        record.observers += self._note_change, self._note_failure

    @property
    def seconds(self):
        return time.monotonic() - self._began

    async def play(self, pods, progress):
        upsets = len(self.upsets.left)
        steps = [((i + 0.5) * pods / upsets, self.upsets.begin_next) for i in range(upsets)]
        steps += [(due, self._audit) for due in [*range(_PODS_BETWEEN_AUDITS, pods, _PODS_BETWEEN_AUDITS), pods]]
        steps += [(tenth * pods / 10, partial(self._measure, progress)) for tenth in range(1, 11)]
        if self._deployment.moves:
            await self.tenants.add_deployments()
        for due, step in sorted(steps, key=lambda entry: entry[0]):
            await self.tenants.submit_until(due, stored=step == self._audit)
            await step()
        moved = await self._cluster.read("/api/v1/events?fieldSelector=reason=Moved")
        self.judge.counts["pods moved"] = len(moved["items"])
        await self.tenants.leave()
        await self._cluster.until("the last pod to go", lambda: not self._record.pods)
        await self._audit()
        self.judge.violations += leaks(self.memory)

    async def _measure(self, progress):
        for name, service in sorted(self._deployment.services.items()):
            if name.endswith("-survivor"):
                self.memory[name].append(service.process.resident_mib)
        await self._has_holds()
        progress(self)

    async def _audit(self):
        await self._cluster.until("the upsets to end", lambda: self.upsets.are_over, _SECONDS_TO_SETTLE)
        began = self.seconds
        compare_at = began + _SECONDS_BETWEEN_COMPARISONS
        while found := await discrepancies(self._cluster, self._deployment, self._record, self.judge):
            self._note(f"not settled: {found}")
            self._cluster.check_alive()
            if await self._has_holds():
                await self.tenants.finish_jobs()
            if self.seconds > compare_at:
                compare_at = self.seconds + _SECONDS_BETWEEN_COMPARISONS
                await self._restart_kube_scheduler_if_it_counts_deleted_pods()
            if self.seconds - began > _SECONDS_TO_SETTLE:
                self.judge.violations += [
                    f"still so after {_SECONDS_TO_SETTLE} quiet seconds: {each}" for each in found
                ]
                break
            await asyncio.sleep(0.5)
        self.seconds_to_settle.append(self.seconds - began)

    async def _restart_kube_scheduler_if_it_counts_deleted_pods(self):
        """It keeps a pod for good that was bound and deleted while its watch was broken. SIGUSR2 makes it say so."""
        scheduler = self._cluster.processes["kube-scheduler"]
        logged = len(scheduler.log())
        scheduler.send(signal.SIGUSR2)
        await asyncio.sleep(1)
        if 'redundantPods=["' in scheduler.log()[logged:]:
            self.judge.counts["restarts of a kube-scheduler that counted deleted pods"] += 1
            await scheduler.restart()

    async def _has_holds(self):
        filters = (self._deployment.services[name] for name in self._deployment.filters)
        is_holding = any([re.search(r"^hami_held_cards [1-9]", await each.metrics(), re.MULTILINE) for each in filters])
        self.judge.counts["looks that found holds"] += is_holding
        return is_holding

    def _note(self, text):
        print(f"{time.strftime('%T')} {self._record.revision} {text}", file=self._diary)

    def _note_failure(self, kind, old, new):
        if kind == "pods" and old and new and new["status"]["phase"] == "Failed" != old["status"]["phase"]:
            upsets = ", ".join(f"{target}: {what}" for target, what in self.upsets.in_progress.items()) or "no upset"
            self.failures.append(f"{'/'.join(key_of(new))} on {node_of(new)} ({upsets}): {new['status']['message']}")
            self._note(self.failures[-1])

    def _note_change(self, kind, old, new):
        name = "/".join(key_of(new or old))
        if kind == "nodes":
            self._note(f"{name} lock {new['metadata'].get('annotations', {}).get(LOCK)}")
        elif kind == "pods":
            state = new and (node_of(new) or ("refused" if was_refused(new) else "unbound"), new["status"]["phase"])
            self._note(f"{name} {state or 'gone'}")


async def run(
    pods, upsets, seed, progress=lambda soak: None, programs=PROGRAMS, *, with_claims=False, with_moves=False
):
    """Returns the finished Soak. Unless that is clean, all logs are kept."""
    flags = [API_SERVER_FLAG, "--shutdown-watch-termination-grace-period=1s", *[WITH_CAPACITY] * with_claims]
    async with open_cluster(*flags) as cluster:
        record, soak, clean = Record(), None, False
        try:
            cluster.spawn(record.follow(cluster.etcd_url))
            deployment = await deploy(cluster, dra=with_claims, moves=with_moves)
            async with asyncio.TaskGroup() as tasks:
                soak = Soak(cluster, deployment, record, tasks, seed, upsets, programs)
                await soak.play(pods, progress)
            clean = not soak.judge.violations
            return soak
        finally:
            if not clean:
                kept = tempfile.mkdtemp(prefix="hami-soak-", dir="/tmp")
                for log in cluster.folder.glob("*.log"):
                    shutil.copy(log, kept)
                print(*(soak.judge.violations if soak else ()), sep="\n")
                print(f"The logs are in {kept}; soak.log has every upset and every change to a pod or node.")
