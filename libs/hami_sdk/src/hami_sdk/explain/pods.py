"""The explanation of one pod: new, waiting or placed."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from hami_sdk.admission.admit import Forbidden, admit, protect_others
from hami_sdk.admission.config import scheduler_of
from hami_sdk.admission.warnings import lint_warnings
from hami_sdk.engine.constraints.rules import ruled_out
from hami_sdk.engine.grants import charge_of
from hami_sdk.explain import room, words
from hami_sdk.explain.as_written import Limit, as_written
from hami_sdk.explain.fields import edited
from hami_sdk.explain.findings import Explanation, QuotaLine, State
from hami_sdk.explain.fit import explain_fit
from hami_sdk.explain.gang_request import GangRequest
from hami_sdk.explain.placed import describe_placed, granted
from hami_sdk.explain.quota_report import kubernetes_quota_lines
from hami_sdk.explain.unmatched import unmatched_selectors
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.device_classes import ClaimNotReady
from hami_sdk.vendors.pod_request import PodRequest


def review(pod: Pod, context: ExplainContext) -> tuple[Explanation, PodRequest | None]:
    """Admits, in place, a pod that is yet to be created. The request is None unless the pod is valid and ours."""
    found = _blank(pod, context)
    try:
        if admit(PodEdit(pod), context.vendors, context.rules).pod_request is None:
            # This raises for an invalid request, which is invalid under any scheduler.
            if context.vendors.read_pod_request(pod).joined:
                return _joins_claims(replace(found, state=State.FITS), pod, context), None
            return _not_ours(found, pod, context), None
    except ClaimNotReady as error:
        return _waits_for_claim(found, str(error)), None
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        return _invalid(found, error), None
    pod_request = context.vendors.read_pod_request(pod, context.policy)
    found.wanted = [words.wanted(pod, request) for request in pod_request.requests]
    return found, pod_request


def check(pod: Pod, context: ExplainContext, gang: GangRequest | None = None) -> Steps[Explanation]:
    """Explains what would become of the pod if it were created now, with the rest of its gang."""
    written = edited(pod, [])
    found, pod_request = review(pod, context)
    if pod_request is None:
        return found
    yield from explain_fit(found, written, pod_request, context, list(context.ledger.nodes), gang)
    if found.state is State.INVALID:
        return found
    if excess := context.ledger.quotas.excess(pod_request):
        # The webhook checks only a pod's limits, since a claim may be shared by the time that the pod is placed.
        has_limits = any(request.claim is None for request in pod_request.requests)
        outcome = "be refused for exceeding its quota" if has_limits else "wait for room in its quota"
        found.state, found.summary = State.WAITING, f"It would {outcome}: {excess}."
    copies = sum(member.pod_request == pod_request for member in gang.members[: gang.needed]) if gang else 1
    if over := room.exceeded(kubernetes_quota_lines(pod, context, copies)):
        _add_refusal_by_kubernetes(found, over, context)
    return found


def _add_refusal_by_kubernetes(found: Explanation, over: list[QuotaLine], context: ExplainContext) -> None:
    raise_quota = room.raise_quota(over, found.node, context.vendors)
    found.quota += over
    if found.state is State.FITS:
        found.state, found.node, found.granted, found.remedies = State.WAITING, "", [], [raise_quota]
        found.summary = f"There is room for it, but Kubernetes would refuse it for exceeding quota {over[0].quota}."
    else:
        found.notes.append(f"Kubernetes would also refuse it for exceeding a quota: {raise_quota.text}.")


def explain(
    pod: Pod,
    context: ExplainContext,
    offered: Sequence[str],
    written: Collection[Limit] = (),
    gang: GangRequest | None = None,
) -> Steps[Explanation]:
    """Explains a pod that exists.

    `offered` are the nodes that kube-scheduler leaves to choose from. `written` are the limits that the pod had before
    admission, if they are known.
    """
    found = _blank(pod, context)
    if pod.has_ended and not pod.spec.node_name:
        return replace(found, state=State.NOT_OURS, summary="It was deleted or has failed, and will never be placed.")
    try:
        pod_request = context.vendors.read_pod_request(pod, context.policy)
        if (pod_request.requests or pod_request.joined) and not pod.spec.node_name:
            protect_others(pod, pod_request, context.vendors, context.rules)
            if context.vendors.claims and (why := context.vendors.claims.why_waiting(pod)):
                return _waits_for_claim(found, why)
    except ClaimNotReady as error:  # The claim of a pod that has ended may be gone.
        return describe_placed(found, pod, context) if pod.spec.node_name else _waits_for_claim(found, str(error))
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        found = _invalid(found, error)
        # The scheduler that placed the pod accepted the request.
        if pod.spec.node_name and charge_of(pod, context.vendors):
            return describe_placed(found, pod, context)
        found.notes.append(words.missed_webhook("would have refused it", "Fix and create"))
        return found
    found.wanted = [words.wanted(pod, request) for request in pod_request.requests]
    if pod.spec.node_name and (pod_request.requests or charge_of(pod, context.vendors)):
        return describe_placed(found, pod, context)
    if pod_request.joined and not pod_request.requests:
        return _joins_claims(replace(found, state=State.WAITING), pod, context)
    if not (pod_request.requests and context.rules.is_ours(pod)):
        return _not_ours(found, pod, context)
    if context.rules.scheduler_name not in ("", scheduler_of(pod)):
        found.state, found.summary = State.WAITING, f"It is left to {pod.spec.scheduler_name}, which knows no slices."
        found.notes.append(words.missed_webhook(f"hands device pods to {context.rules.scheduler_name}"))
    elif reserved := context.ledger.charges.get(pod.metadata.uid):
        found.state, found.node, found.summary = (
            State.FITS,
            reserved.node,
            f"Its cards on {reserved.node} are reserved.",
        )
        found.granted = list(granted(pod, reserved.allocations, context.ledger))
    else:
        found.state = State.WAITING
        found.notes += _missed_defaults(pod, context)
        yield from explain_fit(
            found, as_written(pod, pod_request, written, context), pod_request, context, offered, gang
        )
    return found


def _blank(pod: Pod, context: ExplainContext) -> Explanation:
    warnings = list(lint_warnings(pod, context.vendors, context.rules))
    warnings += unmatched_selectors(pod, context.vendors, context.ledger)
    return Explanation(pod.metadata.namespace, pod.metadata.name, State.VALID, "It is valid.", warnings=warnings)


def _waits_for_claim(found: Explanation, why: str) -> Explanation:
    return replace(found, state=State.WAITING, summary=f"It waits, because {why}.")


def _joins_claims(found: Explanation, pod: Pod, context: ExplainContext) -> Explanation:
    constraints = context.vendors.read_constraints(pod)
    if not constraints.claim_nodes:
        return _waits_for_claim(found, "its claim is getting its cards through another pod")
    if len(constraints.claim_nodes) > 1:
        return _waits_for_claim(found, f"its claims are allocated on {words.listed(sorted(constraints.claim_nodes))}")
    [node] = constraints.claim_nodes
    [row] = context.ledger.rows([node])
    for rule, failing in ruled_out(context.ledger, constraints):
        if failing[row]:
            return _waits_for_claim(found, f"it shares a claim that is allocated on {node}, which {rule.failure}")
    summary = f"It needs no cards of its own: it shares a claim that is allocated on {node}."
    return replace(found, summary=summary, node=node if found.state is State.FITS else "")


def _invalid(found: Explanation, error: HamiError) -> Explanation:
    unsaid = [warning for warning in found.warnings if warning.rpartition(": ")[2] not in str(error)]
    return replace(found, state=State.INVALID, summary=str(error), warnings=unsaid)


def _not_ours(found: Explanation, pod: Pod, context: ExplainContext) -> Explanation:
    fits = context.vendors.concern(pod) and not context.rules.is_ours(pod)
    summary = f"It is left to the scheduler {pod.spec.scheduler_name}." if fits else "It asks for no device of HAMi's."
    return replace(found, state=State.NOT_OURS, summary=summary, node=pod.spec.node_name)


def _missed_defaults(pod: Pod, context: ExplainContext) -> Iterator[str]:
    again = edited(pod, [])
    try:
        admit(PodEdit(again), context.vendors, context.rules)
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        yield words.missed_webhook(f"would have refused it ({error})")
        return
    if context.vendors.read_pod_request(again).requests != context.vendors.read_pod_request(pod).requests:
        yield words.missed_webhook("fills in defaults and rounds amounts")
