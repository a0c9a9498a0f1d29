"""The explanation of one pod: new, waiting or placed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from hami_sdk.admission.admit import Forbidden, admit, protect_others
from hami_sdk.admission.warnings import lint_warnings
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.grants import charge_of
from hami_sdk.engine.ledger import Ledger
from hami_sdk.engine.reasons import Reason, Refusal
from hami_sdk.engine.search import asks_of
from hami_sdk.explain import room, words
from hami_sdk.explain.changes import Changes
from hami_sdk.explain.findings import Explanation, Granted, Obstacle, State
from hami_sdk.explain.knobs import edited
from hami_sdk.explain.nearest import memory_billed, near_cards, nearest_nodes
from hami_sdk.explain.trials import Trials, World
from hami_sdk.model.demand import Demand
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.steps import Steps

_EXAMPLES = 3
_MISSED_WEBHOOK = (
    "This pod missed HAMi's webhook, which {}. The webhook was down when the pod was created, or the pod or its "
    "namespace is labelled hami.io/webhook=ignore. Create the pod again."
)


def review(pod: Pod, world: World) -> tuple[Explanation, Demand | None]:
    """For a pod that is yet to be created: admits it, in place. The demand is None unless it is valid and ours."""
    found = _blank(pod, world)
    try:
        if admit(PodEdit(pod), world.vendors, world.rules).demand is None:
            world.vendors.demand(pod)  # an invalid request is so under any scheduler
            return _not_ours(found, pod, world), None
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        return _invalid(found, error), None
    demand = world.vendors.demand(pod, world.policy)
    found.wanted = [words.wanted(pod, request) for request in demand.requests]
    return found, demand


def check(pod: Pod, world: World) -> Steps[Explanation]:
    """What would become of the pod if it were created now."""
    found, demand = review(pod, world)
    if demand is not None:
        yield from _find_room(found, pod, demand, Trials(world, list(world.ledger.nodes)))
        if excess := world.ledger.quotas.excess(demand):
            found.summary = f"It would be refused for exceeding its quota: {excess}."
    return found


def explain(pod: Pod, world: World, offered: Sequence[str]) -> Steps[Explanation]:
    """For a pod that exists. `offered` are the nodes that kube-scheduler leaves to choose from."""
    found = _blank(pod, world)
    try:
        demand = world.vendors.demand(pod, world.policy)
        if demand.requests and not pod.spec.node_name:
            protect_others(pod, demand, world.vendors, world.rules)
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        found = _invalid(found, error)
        if pod.spec.node_name and charge_of(pod, world.vendors):  # valid for whichever scheduler placed it
            return _placed(found, pod, world)
        found.notes.append(_MISSED_WEBHOOK.format("would have refused it").replace("Create", "Fix and create"))
        return found
    found.wanted = [words.wanted(pod, request) for request in demand.requests]
    if pod.spec.node_name and (demand.requests or charge_of(pod, world.vendors)):
        return _placed(found, pod, world)
    if not (demand.requests and world.rules.is_ours(pod)):
        return _not_ours(found, pod, world)
    if world.rules.scheduler_name not in ("", pod.spec.scheduler_name):
        found.state, found.summary = State.WAITING, f"It is left to {pod.spec.scheduler_name}, which knows no slices."
        found.notes.append(_MISSED_WEBHOOK.format(f"hands device pods to {world.rules.scheduler_name}"))
    elif reserved := world.ledger.charges.get(pod.metadata.uid):
        found.state, found.node, found.summary = (
            State.FITS,
            reserved.node,
            f"Its cards on {reserved.node} are reserved.",
        )
        found.granted = list(_granted(pod, reserved.picks, world.ledger))
    else:
        found.notes += _missed_defaults(pod, world)
        yield from _find_room(found, pod, demand, Trials(world, offered))
    return found


def _blank(pod: Pod, world: World) -> Explanation:
    warnings = list(lint_warnings(pod, world.vendors, world.rules))
    return Explanation(pod.metadata.namespace, pod.metadata.name, State.VALID, "It is valid.", warnings=warnings)


def _invalid(found: Explanation, error: HamiError) -> Explanation:
    unsaid = [warning for warning in found.warnings if warning.rpartition(": ")[2] not in str(error)]
    return replace(found, state=State.INVALID, summary=str(error), warnings=unsaid)


def _not_ours(found: Explanation, pod: Pod, world: World) -> Explanation:
    asks = any(map(world.vendors.named_by, pod.containers)) and not world.rules.is_ours(pod)
    summary = f"It is left to the scheduler {pod.spec.scheduler_name}." if asks else "It asks for no device of HAMi's."
    return replace(found, state=State.NOT_OURS, summary=summary, node=pod.spec.node_name)


def _missed_defaults(pod: Pod, world: World) -> Iterator[str]:
    again = edited(pod, [])
    try:
        admit(PodEdit(again), world.vendors, world.rules)
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        yield _MISSED_WEBHOOK.format(f"would have refused it ({error})")
        return
    if world.vendors.demand(again).requests != world.vendors.demand(pod).requests:
        yield _MISSED_WEBHOOK.format("fills in defaults and rounds amounts")


def _placed(found: Explanation, pod: Pod, world: World) -> Explanation:
    node, charge = pod.spec.node_name, charge_of(pod, world.vendors)
    found.state, found.node, found.summary = State.PLACED, node, f"It is placed on {node}."
    if pod.finished:
        found.summary = f"It has ended on {node}, and holds no cards."
    elif charge is None:
        found.summary = f"It is bound to {node} with no grant, so HAMi gives it no card."
        if world.rules.is_ours(pod):
            found.notes.append(_MISSED_WEBHOOK.format("sends device pods through HAMi's scheduler"))
    else:
        found.granted = list(_granted(pod, charge.picks, world.ledger))
        found.notes += (f"Its grant is unreadable: {cause}" for _, cause in charge.unreadable)
    return found


def _granted(pod: Pod, picks: Iterable[Pick], ledger: Ledger) -> Iterator[Granted]:
    names = dict(enumerate(container.name for container in pod.containers))
    for pick in picks:
        cards = ledger.nodes[pick.node].cards.get(pick.vendor.family, ()) if pick.node in ledger.nodes else ()
        index, model = next(((card.index, card.model) for card in cards if card.id == pick.card_id), (-1, ""))
        where = (pick.vendor.word, pick.node, pick.card_id, index, model)
        yield Granted(names.get(pick.position, ""), *where, pick.load.memory, pick.load.cores)


def _find_room(found: Explanation, pod: Pod, demand: Demand, trials: Trials) -> Steps[None]:
    ledger = trials.ledger
    if placement := (yield from trials.place(demand)):
        found.state, found.node = State.FITS, placement.node
        found.summary = f"It fits now, for example on {placement.node}."
        found.granted = list(_granted(pod, placement.picks, ledger))
        found.quota = room.quota_lines(demand, ledger, placement)
        return
    found.state = State.WAITING
    few = {0: "There is no node left to try.", 1: "It does not fit the only node that it may use."}
    found.summary = few.get(len(trials.nodes), f"It fits none of {len(trials.nodes):,} nodes.")
    found.obstacles = _obstacles(trials.nodes, (yield from trials.refusals(demand)))
    for family in dict.fromkeys(request.vendor.family for request in demand.requests):
        if family not in ledger.tables or not ledger.tables[family].listed.any():
            found.notes.append(f"No node offers {family} cards. Is their device plugin running?")
    limited = demand.scope.namespace in ledger.quotas.specs
    but_for_quota = (yield from trials.place(demand, ignore_quota=True)) if limited else None
    found.quota = room.quota_lines(demand, ledger, but_for_quota)
    if but_for_quota and room.exceeded(found.quota):
        found.summary = "There is room for it, but not in its namespace's quota."
        found.remedies.append(room.raise_quota(found.quota, but_for_quota.node, trials.world.vendors))
    found.remedies += yield from Changes(trials, pod, demand).remedies()
    yield from _look_nearby(found, demand, trials, show=but_for_quota is None)
    found.remedies.sort(key=lambda remedy: remedy.cost)
    if len(trials.nodes) < len(ledger.nodes):
        others = sorted(ledger.nodes.keys() - set(trials.nodes))
        if elsewhere := (yield from Trials(trials.world, others).place(demand)):
            found.notes.append(f"{elsewhere.node} has the cards for it, but kube-scheduler ruled that node out.")


def _look_nearby(found: Explanation, demand: Demand, trials: Trials, *, show: bool) -> Steps[None]:
    """A pod's own cards and its pooled ones are on different nodes, so only one kind can be waited for."""
    kinds = [[r for r in demand.requests if r.vendor.pooled is pooled] for pooled in (False, True)]
    blocked = list(filter(None, kinds))
    for requests in kinds if all(kinds) else ():
        if (yield from trials.place(replace(demand, requests=tuple(requests)))):
            blocked.remove(requests)
    if not (blocked and trials.nodes):
        return
    ledger, requests = trials.ledger, blocked[0]
    asks = asks_of(trials.ledger, demand, requests)
    nodes = yield from nearest_nodes(asks, list(ledger.nodes) if requests is kinds[1] else trials.nodes, ledger)
    found.nearest = near_cards(asks, nodes, ledger) if show else []
    for line in found.quota if nodes else ():  # a whole card, or a part of one, has no size until it is a certain card
        line.asked = line.asked or memory_billed(asks, nodes[0], line.resource)
    over = room.exceeded(found.quota)
    for_quota = (yield from room.namespaces_largest(demand, ledger, by_memory=over[0].is_memory)) if over else []
    if len(blocked) == 1 and (
        remedy := (yield from room.Departures(trials, demand, requests, for_quota).remedy(nodes))
    ):
        found.remedies.append(remedy)


def _obstacles(nodes: Sequence[str], refusals: Sequence[Refusal | None]) -> list[Obstacle]:
    alike: defaultdict[Refusal | None, list[str]] = defaultdict(list)
    for name, refusal in zip(nodes, refusals, strict=True):
        alike[refusal].append(name)
    groups: defaultdict[tuple[Reason, str], list[str]] = defaultdict(list)
    for refusal, names in alike.items():
        for reason in refusal.reasons if refusal else ():
            detail = refusal.text.partition(f"{reason}: ")[2] if refusal else ""
            groups[reason, detail or words.meaning(reason)] += names
    found = [Obstacle(*key, len(names), sorted(names)[:_EXAMPLES]) for key, names in groups.items()]
    return sorted(found, key=lambda each: (each.reason in (Reason.UNREGISTERED, Reason.TOO_FEW_CARDS), -each.nodes))
