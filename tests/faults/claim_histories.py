"""The histories of `storm`, in which half of the pods ask through a claim: their own, or one that they share."""

from hami_lab.claims import exactly
from hami_sdk.model.quantity import parse_quantity
from tests.faults.claims import CLAIMS, CLAIMS_PROFILE, ClaimWorld, is_live
from tests.faults.lasting import NoFault
from tests.faults.storm import Storm
from tests.faults.workload import Workload
from tests.soak.fleet import Share, asked_by, gang_of
from tests.support import checker


class ClaimWorkload(Workload):
    def __init__(self, world):
        super().__init__(world, "NVIDIA")
        self._shared = {}  # Each namespace has one claim that its pods may share.

    def submit(self, *, large=False, **fields):
        world, rng = self._world, self._rng
        if rng.random() < 0.4:
            return super().submit(large=large, **fields)
        _, share = self._share()
        request = exactly(f"{share.memory}Mi", share.cores, count=share.count)
        namespace = fields.pop("namespace", None) or rng.choice(["default", "default", "team"])
        if rng.random() < 0.35:
            claim = self._shared.get(namespace)
            if claim is None or (namespace, claim["metadata"]["name"]) not in world.server.objects[CLAIMS]:
                claim = self._shared[namespace] = world.add_claim(request, namespace=namespace)
        else:
            claim = world.add_claim(request, namespace=namespace, is_template=rng.random() < 0.6)
        fields = {"priority": rng.choice([0, 0, 5])} | fields
        return world.add_pod_with(claim, rng.choice([CLAIMS_PROFILE, CLAIMS_PROFILE, "hami-scheduler"]), **fields)


class ClaimStorm(ClaimWorld, Storm):
    """It has neither lasting faults nor node agents, whose models know nothing of claims."""

    def __init__(self, seed):
        super().__init__(seed)
        self.scene = self.scene._replace(vendor="NVIDIA", has_hard_rules=False, lasting=NoFault)

    def new_workload(self):
        return ClaimWorkload(self)

    def has_agents(self):
        return False

    async def restore(self, *arguments, **options):
        await super().restore(*arguments, **options)
        self.controller.schedule()

    def _unsettled(self, lasting):
        waiting = [pod for pod in self.server.pods if not pod["spec"].get("nodeName") and not gang_of(pod)]
        stuck = [f"{pod['metadata']['name']} fits but waits" for pod in waiting if is_live(pod) and self._fits(pod)]
        return [*self.violations_once_quiet(), *stuck]

    def _fits(self, pod):
        shares, namespace = asked_by(pod)[1], pod["metadata"]["namespace"]
        if pod["spec"].get("resourceClaims"):
            claim = self.claim_of(pod) if checker.claims_of(pod, self.server.objects[CLAIMS]) else None
            if claim is None or checker.as_pods([claim]):
                return claim is not None
            request = claim["spec"]["devices"]["requests"][0]["exactly"]
            sizes = request["capacity"]["requests"]
            shares = [Share(request["count"], parse_quantity(sizes["memory"]) // 2**20, int(sizes["cores"]))]
        asked = sum(share.count * share.memory for share in shares)
        if asked + checker.memory_in_use(self.holders, namespace) > self.memory_quotas.get(namespace, float("inf")):
            return False
        by_node = (
            {card: limit for card, limit in self.cards.items() if card.startswith(f"{node}-")}
            for _, node in self.server.objects["nodes"]
        )
        return any(checker.have_room(cards, self.holders, shares) for cards in by_node)
