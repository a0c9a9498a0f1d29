"""Reads the grant of a claim that the kubelet wants prepared, and checks it against the node."""

from collections.abc import Mapping

from hami_node_agent.inventory.grant_validator import CardUnavailable
from hami_node_agent.inventory.registry import PluginRegistry
from hami_node_agent.node_cache import NodeCache
from hami_node_agent.vendors import scheme_of
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.claims import DRA_API, ResourceClaim
from hami_sdk.model.errors import HamiError
from hami_sdk.wire.claims import ClaimGrant, KnownDevice, read_claim_grant


class ClaimReader:
    """The kubelet checks no node, class or capacity before it asks, and the API server checks only a claim's form."""

    def __init__(self, api: Api, cache: NodeCache, registry: PluginRegistry) -> None:
        self._api, self._cache, self._registry = api, cache, registry

    async def read(self, word: str, ref: Ref, prepared: Mapping[str, ClaimGrant]) -> tuple[ClaimGrant, list[str]]:
        """Returns the grant, and the device's name for each share. `prepared` are the node's claims, by UID.

        Raises HamiError, and CardUnavailable for what may pass.
        """
        cache = self._cache
        await cache.until(lambda: word in self._registry.inventories and not cache.why_not_ready())
        claim = await self._api.get(path_of("resourceclaims", ref.namespace, ref.name, group=DRA_API), ResourceClaim)
        if claim is None or Ref.of(claim) != ref:
            raise HamiError(f"there is no ResourceClaim {ref.namespace}/{ref.name} with UID {ref.uid}")
        inventory = self._registry.inventories[word]
        vendor, memory = inventory.vendor, {card.id: card.memory for card in inventory.cards}
        devices = {device.name: KnownDevice(card, memory[card]) for card, device in inventory.devices.items()}
        grant = read_claim_grant(claim, vendor.dra_driver, lambda _, name: devices.get(name))
        if grant is None:
            raise HamiError(f"it has no device of {vendor.dra_driver}")
        if grant.node != cache.node_name:
            raise HamiError(f"it is allocated on node {grant.node[:253]}, not on {cache.node_name}")
        if missing := {share.card for share in grant.shares} - inventory.devices.keys():
            raise CardUnavailable(f"it names {min(missing)[:80]}, which this node does not offer to claims")
        if prepared.get(ref.uid) != grant:
            served = [pod for pod in cache.pods().values() if scheme_of(vendor).phase(pod) == "success"]
            others = [share for uid, each in prepared.items() if uid != ref.uid for share in each.shares]
            inventory.validator.check_claim(grant.shares, served, others)
        return grant, [inventory.devices[share.card].name for share in grant.shares]
