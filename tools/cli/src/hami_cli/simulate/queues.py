"""The Queues among a simulation's manifests."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from hami_cli.manifests.files import Json, Level, Manifest, Remark, typed
from hami_cli.manifests.templates import entries, section
from hami_cli.simulate.model import Fleet
from hami_cli.simulate.sheet import InputError
from hami_sdk.explain.words import listed
from hami_sdk.model.objects import Model
from hami_sdk.model.queues import QUEUE_GROUP, CardRule, Queue, QueueSpec
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.status import queue_statuses

_MAX_NAMESPACES_NAMED = 5


def read_queues(manifests: Iterable[Manifest], remarks: list[Remark]) -> list[Queue]:
    """Of two with one name, the later counts, as it would after `kubectl apply`."""
    queues = {}
    for manifest in manifests:
        if manifest.kind != "Queue":
            continue
        if (version := str(manifest.content.get("apiVersion"))).startswith(f"{QUEUE_GROUP}/"):
            queues[manifest.name] = _read_queue(manifest)
        else:
            text = f"{manifest.title} is left out, since its apiVersion is {version} and not {QUEUE_GROUP}/v1alpha1"
            remarks.append(Remark(Level.WARNING, manifest.source, text))
    return list(queues.values())


def _read_queue(manifest: Manifest) -> Queue:
    """A misspelt field is refused, as kubectl refuses it, because the results would silently be another Queue's."""
    where, spec = f"{manifest.source}: Queue {manifest.name}", section(manifest.content, "spec")
    parts: list[tuple[Json, type[Model]]] = [(spec, QueueSpec), *((rule, CardRule) for rule in entries(spec, "cards"))]
    for written, shape in parts:
        known = [field.encode_name for field in msgspec.structs.fields(shape)]
        if unknown := sorted(map(str, written.keys() - known)):
            raise InputError(f"{where}: there is no field {unknown[0]}; choose from {', '.join(known)}")
    try:
        queue = typed(manifest.content | {"status": None}, Queue)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}") from error
    if not queue.metadata.name:
        raise InputError(f"{manifest.source}: a Queue needs a name")
    return queue


def queue_warnings(fleet: Fleet, fairness: Fairness) -> Iterator[str]:
    """Yields what the Queues' conditions would say, and which namespaces have no queue."""
    shares = FairShares(fairness)
    finish(shares.work_out({}, ()))
    for name, status in finish(queue_statuses(fairness, shares, unix_now=0)).items():
        yield from (f"Queue {name}: {each.message}" for each in status.conditions if each.message)
    if fairness.has_queues and (without := sorted(each for each in fleet.namespaces if not fairness.queue_of(each))):
        yield f"no Queue takes {_some(without)}, so pods there are never reclaimed"


def _some(namespaces: Sequence[str]) -> str:
    rest = len(namespaces) - _MAX_NAMESPACES_NAMED
    names = [*namespaces[:_MAX_NAMESPACES_NAMED], f"{rest:,} more"] if rest > 0 else namespaces
    return f"namespace {names[0]}" if len(names) == 1 else f"the namespaces {listed(names)}"
