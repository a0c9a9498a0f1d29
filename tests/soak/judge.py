"""Judges each Binding against the cluster as it stood at that write. Like the checker, it uses none of the engine."""

import math
import re
from collections import Counter

from tests.soak.fleet import KINDS, QUEUE_LIMITS, QUOTAS, asked_by, gang_of, has_claim, holds_lock, key_of
from tests.soak.record import is_binding, node_of
from tests.support import checker

_GRANT = re.compile(r"hami\.io/.*-allocated")


def grants_of(pod):
    """For each container, its (card, memory, cores)."""
    text = "".join(value for key, value in pod["metadata"]["annotations"].items() if _GRANT.fullmatch(key))
    shares = ([share.split(",") for share in part.split(":") if share] for part in text.split(";")[:-1])
    return [[(card, int(memory), int(cores)) for card, _, memory, cores in part] for part in shares]


def total(limits):
    return checker.Limit(*map(sum, zip((0, 0, 0), *limits, strict=True)))


class Judge:
    def __init__(self, record, hosts):
        self._record, self.hosts = record, hosts
        self.violations, self.counts = [], Counter()
        self.leader = ""  # the filter replica that holds the Lease
        self.bound_under = Counter()  # Bindings, by leader
        self._broken_gangs = set()  # they have lost a member, which nothing promises to make good
        for lease in record.objects["leases"].values():
            self._see("leases", None, lease)
        record.observers.append(self._see)

    def _see(self, kind, old, new):
        if kind == "leases" and new and new["metadata"]["name"] == "hami-scheduler-filter":
            holder = new["spec"].get("holderIdentity", "").partition("_")[0] or self.leader
            self.counts["changes of leader"] += bool(self.leader) and holder != self.leader
            self.leader = holder
        if kind == "claims" and (got := self._as_pods([new or {}])) and not self._as_pods([old or {}]):
            self.counts["claims allocated"] += 1
            wrong = checker.card_violations(self.hosts[node_of(got[0])].cards, self._pods_on(node_of(got[0])))
            self.violations += [f"revision {self._record.revision}, allocating {key_of(new)}: {each}" for each in wrong]
        if kind != "pods":
            return
        self.counts["pods created"] += old is None
        if not new or new["metadata"].get("deletionTimestamp") or new["status"]["phase"] in ("Succeeded", "Failed"):
            self._broken_gangs.add(gang_of(new or old))
        if new is None:
            conditions = old["status"].get("conditions", ())
            self.counts["pods evicted"] += any(each["type"] == "DisruptionTarget" for each in conditions)
        elif is_binding(old, new):
            self.counts["pods bound"] += 1
            self.counts["of them after a refusal"] += was_refused(old)
            self.bound_under[self.leader] += 1
            where = f"revision {self._record.revision}, binding {'/'.join(key_of(new))} to {node_of(new)}"
            self.violations += [f"{where}: {each}" for each in self._wrong_with_binding(new)]

    def _as_pods(self, claims):
        return checker.as_pods(claims, lambda node, index: list(self.hosts[node].cards)[index])

    def holders(self):
        """Returns the pods, and for each allocated claim a pod that has its shares and its consumer's name."""
        claims = self._as_pods(self._record.objects["claims"].values())
        for each in claims:
            each["metadata"]["name"] = each["metadata"]["ownerReferences"][0]["name"]
        return [*self._record.pods.values(), *claims]

    def granted_to(self, pod):
        if not has_claim(pod):
            return grants_of(pod)
        claims = self._as_pods(checker.claims_of(pod, self._record.objects["claims"]))
        return [shares for claim in claims for shares in grants_of(claim)]

    def _wrong_with_binding(self, pod):
        host, (word, asked) = self.hosts[node_of(pod)], asked_by(pod)
        granted = self.granted_to(pod)
        expected = [[(share.memory, share.cores)] * share.count for share in asked]
        own = [[(m, c) for card, m, c in dict.fromkeys(part) if card in host.cards] for part in granted]
        if host.word != word or own != expected or list(map(len, granted)) != list(map(len, own)):
            yield f"it asked for {word} {asked} and got {granted}"
            return
        yield from checker.card_violations(host.cards, self._pods_on(node_of(pod)))
        yield from (f"its quota is over by {-left} {what}" for what, left in self._quota_left(pod).items() if left < 0)
        if (left := self._left_under_limit(pod)) < -1e-9:
            yield f"its queue is over its limit by {-left:g} cards"
        if host.locked and not holds_lock(pod, self._record.node(node_of(pod))):
            yield "the node's lock does not name it, so the plugin would serve it another pod's grant"
        if gang := gang_of(pod):
            yield from self._wrong_with_gang(pod, gang)

    def _wrong_with_gang(self, pod, gang):
        members = self._members(gang)
        missing = int(pod["metadata"]["annotations"][checker.GANG_SIZE]) - sum(bool(node_of(each)) for each in members)
        self.counts["gangs bound whole"] += not missing
        if gang in self._broken_gangs or not missing:
            return
        if (waiting := sum(not node_of(each) for each in members)) < missing:
            yield f"its gang needs {missing} more, and only {waiting} exist"
        elif (room := self._copies_that_fit(pod, self.hosts)) < missing:
            yield f"its gang needs {missing} more, and only {room} would fit"

    def unsettled(self, open_nodes):
        """What must not last once all is quiet."""
        yield from checker.leaked_claims(self._record.pods.values(), self._record.objects["claims"])
        yield from checker.pods_without_their_claims(self._record.pods.values(), self._record.objects["claims"])
        for pod in (pod for pod in self._record.pods.values() if not node_of(pod)):
            name, gang, needed = "/".join(key_of(pod)), gang_of(pod), 1
            if gang and gang in self._broken_gangs:
                continue
            if gang and any(map(node_of, self._members(gang))):
                yield f"{name} waits though others of its gang are bound"
            elif gang:
                needed = int(pod["metadata"]["annotations"][checker.GANG_SIZE])
            if self._copies_that_fit(pod, open_nodes) >= needed:
                yield f"{name} fits but waits"

    def _copies_that_fit(self, pod, nodes):
        """At least so many, and exactly so many of a pod with one share.

        Containers are placed with no backtracking, so several are sure to fit only on cards that would take them all.
        """
        word, shares = asked_by(pod)
        need, count = total((1, each.memory, each.cores) for each in shares), max(each.count for each in shares)
        copies = 0
        for node in (node for node in nodes if self.hosts[node].word == word):
            if has_claim(pod) and not self.hosts[node].can_serve_claims:
                continue
            peaks = [checker.peaks(each) for each in self._pods_on(node)]
            rooms = []
            for card, limit in self.hosts[node].cards.items():
                used = total(each[card] for each in peaks if card in each)
                rooms.append(min((most - u) // n for most, u, n in zip(limit, used, need, strict=True) if n))
            copies += sum(rooms) if count == 1 else sum(map(bool, rooms)) >= count
        card = KINDS[word].card
        copies = min(
            copies, self._left_under_limit(pod) / (count * max(need.memory / card.memory, need.cores / card.cores) or 1)
        )
        return min([copies, *(left // (count * getattr(need, what)) for what, left in self._quota_left(pod).items())])

    def _left_under_limit(self, pod):
        namespace, word = scope = pod["metadata"]["namespace"], asked_by(pod)[0]
        if scope not in QUEUE_LIMITS:
            return math.inf
        pods = checker.holding(each for each in self.holders() if key_of(each)[0] == namespace)
        hosts = ((self.hosts[node_of(each)], each) for each in pods)
        return QUEUE_LIMITS[scope] - sum(
            checker.cards_counted(host.cards, each) for host, each in hosts if host.word == word
        )

    def _quota_left(self, pod):
        scope = pod["metadata"]["namespace"], asked_by(pod)[0]
        return {what: most - getattr(self.in_use(*scope), what) for what, most in QUOTAS.get(scope, {}).items()}

    def in_use(self, namespace, word):
        pods = checker.holding(pod for pod in self.holders() if key_of(pod)[0] == namespace)
        return total(p for pod in pods if self.hosts[node_of(pod)].word == word for p in checker.peaks(pod).values())

    def _pods_on(self, node):
        return checker.holding(pod for pod in self.holders() if node_of(pod) == node)

    def _members(self, gang):
        return [pod for pod in self._record.pods.values() if gang_of(pod) == gang]


def was_refused(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))
