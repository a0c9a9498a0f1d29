"""ResourceClaims in the simulated cluster: Kubernetes' controller for them, and a judge that reads only their JSON."""

import asyncio
import json

import msgspec

from hami_lab import claims as manifests
from hami_sdk.model.objects import Node
from hami_sdk.vendors.simulated_slices import slices_of
from tests.faults.actors import VENDORS
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import World, key_of
from tests.soak.fleet import Share, note_of
from tests.support import checker
from tests.support.builders import with_fields
from tests.support.virtual_time import outside

CLAIMS = "resourceclaims"
FINALIZER = "resource.kubernetes.io/delete-protection"
CLAIMS_PROFILE = "hami-scheduler-claims"


def is_live(pod):
    return pod["status"].get("phase") not in ("Succeeded", "Failed")


class ClaimController:
    """Does what kube-controller-manager's resourceclaim-controller does, a moment after each change."""

    def __init__(self, server, delay):
        self._server, self._delay, self._is_due = server, delay, False
        server.observers.append(lambda kind, *_: kind in ("pods", CLAIMS) and self.schedule())

    def schedule(self):
        if not self._is_due:
            self._is_due = True
            outside(self._delay(), self._reconcile)

    def _reconcile(self):
        self._is_due, server = False, self._server
        live = {pod["metadata"]["uid"]: pod for pod in server.pods if is_live(pod)}
        for pod in live.values():
            self._make_claims(pod)
            for claim in checker.claims_of(pod, server.objects[CLAIMS]) if pod["spec"].get("nodeName") else ():
                consumers = claim.get("status", {}).get("reservedFor", [])
                own = {"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
                if claim.get("status", {}).get("allocation") and own not in consumers:
                    server.patch(CLAIMS, key_of(claim), {"status": {"reservedFor": [*consumers, own]}})
        for key, claim in list(server.objects[CLAIMS].items()):
            consumers = claim.get("status", {}).get("reservedFor", [])
            staying = [each for each in consumers if each["uid"] in live]
            if staying != consumers:
                status = {"reservedFor": staying or None}
                if not staying and FINALIZER in claim["metadata"].get("finalizers", ()):
                    status["allocation"] = None
                claim = server.patch(CLAIMS, key, {"status": status})
                if "allocation" in status:
                    claim = server.patch(CLAIMS, key, {"metadata": {"finalizers": None}})
            owner = claim["metadata"].get("annotations", {}).get("owner")
            if owner and owner not in live and not claim.get("status", {}).get("allocation"):
                server.delete(CLAIMS, key)

    def _make_claims(self, pod):
        meta, server = pod["metadata"], self._server
        for entry in pod["spec"].get("resourceClaims", ()):
            if "resourceClaimTemplateName" in entry and not pod["status"].get("resourceClaimStatuses"):
                template = server.objects["resourceclaimtemplates"][
                    meta["namespace"], entry["resourceClaimTemplateName"]
                ]
                metadata = {"name": meta["uid"], "namespace": meta["namespace"], "annotations": {"owner": meta["uid"]}}
                if (meta["namespace"], meta["uid"]) not in server.objects[CLAIMS]:
                    server.create(CLAIMS, {"metadata": metadata, "spec": template["spec"]["spec"]})
                made = [{"name": entry["name"], "resourceClaimName": meta["uid"]}]
                server.patch("pods", key_of(pod), {"status": {"resourceClaimStatuses": made}})


class ClaimWorld(World):
    """The filters have DRA on. After every write, claims and pods are judged together."""

    def __init__(self, *arguments, **filter_flags):
        super().__init__(*arguments, **filter_flags)
        self.filter_flags["dra"] = True
        self.controller = ClaimController(self.server, lambda: self.rng.choice([0.01, 0.01, 0.5]))
        self.server.observers.append(self._judge_claims)

    def add_node(self, name, *arguments, **more):
        super().add_node(name, *arguments, **more)
        for resource_slice in slices_of(msgspec.convert(self.server.node(name), Node), VENDORS):
            self.server.create("resourceslices", resource_slice)

    def add_claim(self, *requests, is_template=False, namespace="default", **devices):
        manifest = manifests.claim(f"c{self.next_number()}", *requests, namespace=namespace, **devices)
        if is_template:
            return self.server.create("resourceclaimtemplates", manifests.as_template(manifest))
        return self.server.create(CLAIMS, manifest)

    def add_pod_with(self, claim, scheduler=CLAIMS_PROFILE, **fields):
        """Its container has no share of its own, which is what its note for the checker says."""
        written = manifests.pod_with("", claim)["spec"]
        fields["annotations"] = note_of("NVIDIA", [Share(0, 0, 0)]) | fields.get("annotations", {})
        fields |= {"namespace": claim["metadata"]["namespace"], "resourceClaims": written["resourceClaims"]}
        container = with_fields({}, resources=written["containers"][0]["resources"])
        return self.add_pod(container, schedulerName=scheduler, **fields)

    def claim_of(self, pod):
        [claim] = checker.claims_of(self.server.objects["pods"][key_of(pod)], self.server.objects[CLAIMS])
        return claim

    @property
    def holders(self):
        """These are the pods, and for each allocated claim a pod that has its shares."""
        return [*self.server.pods, *checker.as_pods(self.server.objects[CLAIMS].values())]

    def _judge_claims(self, kind, old, new):
        is_bound_now = (
            kind == "pods" and old and new and new["spec"].get("nodeName") and not old["spec"].get("nodeName")
        )
        is_allocated_now = kind == CLAIMS and checker.as_pods([new] if new else []) and not checker.as_pods([old or {}])
        found = []
        if is_bound_now or is_allocated_now:
            found += checker.card_violations(self.cards, self.holders)
            namespace = new["metadata"]["namespace"]
            if checker.memory_in_use(self.holders, namespace) > self.memory_quotas.get(namespace, float("inf")):
                found.append(f"namespace {namespace} is over its quota")
        if is_bound_now or kind == CLAIMS:
            found += checker.pods_without_their_claims(self.server.pods, self.server.objects[CLAIMS])
        self.violations += [f"after a write to {key_of(new or old)}: {each}" for each in found]

    def violations_once_quiet(self, filters=None):
        """Checks that no claim is allocated in vain, and that every replica's ledger has just what is allocated."""
        claims = self.server.objects[CLAIMS]
        found = [*self.violations, *checker.leaked_claims(self.server.pods, claims)]
        peaks = [(card, peak) for pod in checker.holding(self.holders) for card, peak in checker.peaks(pod).items()]
        for actor in (f for f in (self.filters if filters is None else filters) if f.alive):
            for node in actor.replica.cache.ledger.nodes.values():
                for card in (card for pool in node.cards.values() for card in pool):
                    if card.used_memory != sum(peak.memory for card_id, peak in peaks if card_id == card.id):
                        found.append(
                            f"{actor.name} has drifted on {card.id}: {json.dumps(sorted(card.usage_by_owner))}"
                        )
        return found


async def started(world, nodes=1, cards=1):
    for number in range(nodes):
        world.add_node(f"n{number}", cards)
    world.start_filter(), world.start_binder()
    await asyncio.sleep(1)
    KubeScheduler(world)
    return world
