"""Things in a pod that are allowed, but are probably not what its author meant."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache
from itertools import islice

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model import pod_keys
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import CARD_POLICIES, NODE_POLICIES, unknown_words
from hami_sdk.vendors.registry import Vendors

_POLICY_KEYS = (pod_keys.NODE_POLICY, pod_keys.CARD_POLICY, pod_keys.SCORING_WEIGHTS)
_MAX_WARNINGS = 10
_MAX_NAMES_COMPARED = 32  # Comparing is slow, and a pod may have thousands of names.
_MAX_NAME_LENGTH = 80


def lint_warnings(pod: Pod, vendors: Vendors, rules: AdmissionConfig) -> Iterator[str]:
    return islice(_all_warnings(pod, vendors, rules), _MAX_WARNINGS)


def _all_warnings(pod: Pod, vendors: Vendors, rules: AdmissionConfig) -> Iterator[str]:
    meta = pod.metadata
    for kind, entries in (("an annotation", meta.annotations), ("a label", meta.labels)):
        for key in sorted((vendors.by_resource.keys() & entries.keys()) - vendors.grant_keys):
            yield f"{key} has no effect as {kind}: put it under the container's resources.limits"
    for key in sorted(meta.labels.keys() & {*vendors.option_keys, *_POLICY_KEYS}):
        yield f"{key} has no effect as a label: put it under the pod's annotations"
    names = {name for container in pod.containers for name in container.resource_names if "/" in name}
    for name, meant in _misspelt(names, _spellings(vendors)[0], 0.75):
        yield f"{name} is no resource of HAMi's; did you mean {meant}?"
    if names:
        yield from _device_pod_warnings(pod, vendors, rules)


def _device_pod_warnings(pod: Pod, vendors: Vendors, rules: AdmissionConfig) -> Iterator[str]:
    annotations = pod.metadata.annotations
    for key, meant in _misspelt(annotations.keys() - vendors.grant_keys, _spellings(vendors)[1], 0.8):
        yield f"annotation {key} is ignored; did you mean {meant}?"
    for key, known in ((pod_keys.NODE_POLICY, NODE_POLICIES), (pod_keys.CARD_POLICY, CARD_POLICIES)):
        for word in unknown_words(annotations.get(key, "")[:200], known)[:3]:
            close = get_close_matches(word.lower(), known, 1)
            advice = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            yield f"annotation {key}: {word[:40]!r} is ignored; {advice}"
    if (movable := annotations.get(pod_keys.MOVABLE, "true")) not in ("true", "false"):
        yield f"annotation {pod_keys.MOVABLE}: {movable[:40]!r} counts as false; write true or false"
    asked = []
    for container in pod.containers:
        for vendor in vendors.named_by(container):
            if hint := vendor.memory.unit_hint(container):
                yield f"container {container.name!r}, {vendor.memory.name}: {hint}"
            if str(container.amount(vendor.count.name)) != "0":
                asked += [each.name for each in vendor.resources if each.name in container.resource_names]
    if asked and not rules.is_ours(pod):
        yield (
            f"schedulerName is {pod.spec.scheduler_name[:_MAX_NAME_LENGTH]!r}, "
            f"so HAMi will not grant {asked[-1]}: unless "
            f"that scheduler hands out HAMi's devices itself, set it to {rules.scheduler_name or 'default-scheduler'}"
        )


@lru_cache(maxsize=8)
def _spellings(vendors: Vendors) -> tuple[frozenset[str], frozenset[str]]:
    """Returns the known resource names, and the known annotation keys."""
    return frozenset(vendors.by_resource), frozenset([*vendors.option_keys, *_POLICY_KEYS, pod_keys.MOVABLE])


def _misspelt(names: Iterable[str], known: frozenset[str], likeness: float) -> Iterator[tuple[str, str]]:
    for name in sorted(set(names) - known)[:_MAX_NAMES_COMPARED]:
        if len(name) <= _MAX_NAME_LENGTH and (meant := _meant(name, known, likeness)):
            yield name, meant


@lru_cache(maxsize=4096)
def _meant(name: str, known: frozenset[str], likeness: float) -> str | None:
    """Either the domain or the rest must be right, so that `intel.com/gpu` is not taken for `amd.com/gpu`."""
    domain, _, rest = name.lower().rpartition("/")
    scores = {}
    for candidate in sorted(known):
        own_domain, _, own_rest = candidate.lower().rpartition("/")
        if domain == own_domain:
            scores[candidate] = SequenceMatcher(None, rest, own_rest).ratio()
        elif rest == own_rest:
            # Without the ending, which most domains share. A long name is unmistakable under any domain.
            makers = (domain.partition(".")[0], own_domain.partition(".")[0])
            scores[candidate] = max(SequenceMatcher(None, *makers).ratio(), likeness * ("-" in rest))
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and scores[best] >= likeness else None
