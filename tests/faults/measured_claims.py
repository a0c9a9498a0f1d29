"""A measured cluster that has DRA on."""

import asyncio
import re

from hami_lab.claims import DRIVER, exactly
from tests.faults.claims import ClaimWorld
from tests.faults.measured import MeasuredWorld
from tests.soak.fleet import Share, note_of
from tests.support.builders import gpu, with_fields


class MeasuredClaimWorld(MeasuredWorld, ClaimWorld):
    async def run_pods_that_share(self, memory, card=0, own_memory=1000):
        """`both` has a container with limits and one with the claim. `joiner` has only the claim."""
        await asyncio.sleep(1)
        claim = self.add_claim(exactly(f"{memory}Mi", 0, f'device.attributes["{DRIVER}"].minor == {card}'))
        fields = {"resourceClaims": [{"name": "c", "resourceClaimName": claim["metadata"]["name"]}]}
        fields["annotations"] = note_of("NVIDIA", [Share(1, own_memory, 0), Share(0, 0, 0)])
        with_claim = with_fields({}, resources={"claims": [{"name": "c"}]})
        both = self.add_pod(
            gpu(1, own_memory), with_claim, name="both", schedulerName="hami-scheduler-claims", **fields
        )
        self.started_by_us.add(both["metadata"]["uid"])
        await asyncio.sleep(10)
        joiner = self.add_pod_with(claim, name="joiner")
        await asyncio.sleep(10)
        assert self.node_of(both) == self.node_of(joiner) == "n1"
        return both, joiner

    async def billed(self):
        """Returns each counter's cards and seconds, by its pod and whether it is a claim's."""
        pattern = r'^hami_pod_booked\S*pod="(\w+)"(.*)cards="(.*)"} (.*)$'
        found = re.findall(pattern, await self.metrics(), re.MULTILINE)
        return {
            (pod, "claim_uid" in more): (float(cards), float(value) / float(cards)) for pod, more, cards, value in found
        }
