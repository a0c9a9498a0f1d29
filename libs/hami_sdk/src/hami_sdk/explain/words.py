"""The sentences of an explanation."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from hami_sdk.engine.reasons import Reason
from hami_sdk.explain.findings import Explanation, PodUsage, State, UnbookedUse, Wanted
from hami_sdk.model.objects import Container, Pod
from hami_sdk.vendors.pod_request import ContainerRequest
from hami_sdk.vendors.registry import Vendors

_PODS_NAMED = 3
_MAX_UNBOOKED_NOTES = 4
_MAX_LINE_LENGTH = 1000
MEANINGS = {
    Reason.NOT_HEALTHY: "unhealthy",
    Reason.UNHEALTHY: "unhealthy",
    Reason.HELD: "held for a larger pod that has waited longer, or is more important",
    Reason.CORDONED: "cordoned by the operator",
    Reason.TYPE_MISMATCH: "not the model or mode that the pod asks for",
    Reason.ID_MISMATCH: "ruled out by the pod's list of card ids",
    Reason.NOT_SELECTED: "not matched by the claim's selectors, or not offered to claims",
    Reason.CONSTRAINT: "would break a constraint of the claim",
    Reason.NUMA: "too few free cards that belong together",
    Reason.MODE: "cannot be sliced in the way asked",
    Reason.NO_SLOT: "no room for another tenant",
    Reason.EXCLUSIVE: "in use, and one side needs the card to itself",
    Reason.QUOTA: "would exceed the namespace's quota",
    Reason.QUEUE_LIMIT: "would exceed the limit of the pod's queue",
    Reason.MEMORY: "too little free memory",
    Reason.CORES: "too few free cores",
    Reason.CORES_EXHAUSTED: "all cores are booked",
    Reason.MIG: "no free MIG instance is large enough",
    Reason.APP_CLASS: "serves another app class",
    Reason.QOS: "runs another QoS policy",
    Reason.CUSTOM_RULE: "sliced in another size, or not the card of the pod's other containers",
    Reason.TOO_FEW_PASSED: "some cards would do, but too few",
    Reason.TOO_FEW_CARDS: "fewer cards of that kind than asked for",
    Reason.UNREGISTERED: "no cards registered",
}


def meaning(reason: Reason) -> str:
    return MEANINGS.get(reason, reason.value)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shortened(text: str) -> str:
    """A tenant chooses the length of some texts, and hundreds of them must fit in one reply."""
    return text if len(text) <= _MAX_LINE_LENGTH else f"{text[:_MAX_LINE_LENGTH]}…"


def missed_webhook(what_it_does: str, action: str = "Create") -> str:
    return (
        f"This pod missed HAMi's webhook, which {what_it_does}. The webhook was down when the pod was created, or the "
        f"pod or its namespace is labelled hami.io/webhook=ignore. {action} the pod again."
    )


def wanted(pod: Pod, request: ContainerRequest) -> Wanted:
    vendor, quantities = request.vendor, request.quantities
    container = Container() if request.claim else pod.containers[request.position]
    written = ((resource.name, container.amount(resource.name)) for resource in vendor.resources)
    limits = {name: str(amount) for name, amount in written if amount is not None}
    # A request for slots, cores or profiles can only be put in the vendor's own terms.
    if not (quantities.memory or quantities.percent):
        return Wanted(request.container, vendor.word, ", ".join(map(": ".join, limits.items())), limits)
    parts = [f"{quantities.memory:,} MiB" if quantities.memory else f"{quantities.percent}% of the memory"]
    if quantities.cores:
        parts.append(f"{quantities.cores}{'' if getattr(vendor, 'card_cores', 100) != 100 else '% of the'} cores")
    cards = counted(quantities.count, f"{vendor.word} card")
    whole = quantities.whole_cards and vendor.is_exclusive(quantities.cores)
    each = "each " if quantities.count > 1 else ""
    text = f"{cards}, whole" if whole else f"{cards}, {each}with {listed(parts)}"
    if request.claim:
        text += f" (claim {request.claim.claim}, request {request.claim.request})"
    return Wanted(request.container, vendor.word, text, limits)


def all_wanted(pod: Pod, vendors: Vendors) -> str:
    """Returns one line for all of a pod's containers. Raises ErrInvalidDeviceRequest."""
    texts = Counter(wanted(pod, request).text for request in vendors.read_pod_request(pod).requests)
    return shortened("; ".join(text if times == 1 else f"{times} times {text}" for text, times in texts.items()))


def about_pods(kind: str, pods: Sequence[PodUsage]) -> str:
    """The text of a remedy that needs other pods to end."""
    names = [str(pod) for pod in pods if pod.name][:_PODS_NAMED]
    if not names:
        names = ["a pod of another namespace" if len(pods) == 1 else f"{len(pods):,} pods of other namespaces"]
    elif others := len(pods) - len(names):
        names.append(counted(others, "other pod"))
    if kind == "move":
        return f"move {listed(names)} to {'another card' if len(pods) == 1 else 'other cards'}"
    if kind == "preempt":
        return f"preempt {listed(names)}, of lower priority"
    return f"wait until {listed(names)} {'ends' if len(pods) == 1 else 'end'}"


def about_unbooked(use: UnbookedUse) -> str:
    """Says who has the memory, as in `team-a/train uses 3,000 MiB more than its share`."""
    amount, pod = f"{use.memory:,} MiB", f"{use.namespace}/{use.name}" if use.name else "a pod of another namespace"
    return {
        "over-share": f"{pod} uses {amount} more than its share",
        "no-share": f"{pod} uses {amount} and has no share there",
        "foreign": f"{amount} are used outside Kubernetes" + f", by {use.process}" * bool(use.process),
        "unknown": f"{amount} are used by processes that the driver does not name",
    }[use.kind]


def hide(pods: Iterable[PodUsage | UnbookedUse], visible: Collection[str]) -> None:
    """A process has the empty namespace, which is visible to whoever may list the pods of all namespaces."""
    for pod in pods:
        if pod.namespace not in visible:
            pod.namespace = pod.name = ""
            if isinstance(pod, UnbookedUse):
                pod.process = ""


def redact(explanation: Explanation, visible: Collection[str]) -> None:
    """Leaves no trace of which pods run outside those namespaces, only of how much they hold."""
    hide(explanation.other_pods, visible)
    for remedy in explanation.remedies:
        if remedy.pods:
            remedy.text = about_pods(remedy.kind, remedy.pods)
    unbooked = [(near, use) for near in explanation.nearest if near.short_memory for use in near.unbooked]
    for near, use in unbooked[:_MAX_UNBOOKED_NOTES]:  # These are written here, since they name pods.
        explanation.notes.append(f"On {near.node} #{near.card.index}, {about_unbooked(use)}. That is not handed out.")


def one_line(explanation: Explanation, visible: Collection[str]) -> str:
    """Returns the gist for a waiting pod, and "" for any other. It names only pods of those namespaces."""
    if explanation.state is not State.WAITING:
        return ""
    if not explanation.remedies:
        return shortened(" ".join([explanation.summary, *(explanation.notes or explanation.ruled_out)[:1]]))
    texts = []
    for remedy in explanation.remedies[:2]:
        pods = [pod if pod.namespace in visible else PodUsage("", "") for pod in remedy.pods]
        texts.append(about_pods(remedy.kind, pods) if pods else remedy.text)
    return shortened(f"To fit, {', or '.join(texts)}.")
