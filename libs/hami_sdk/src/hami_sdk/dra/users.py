"""Which pods name which claims. A claim's key is `namespace/name`."""

from collections.abc import Mapping

from hami_sdk.model.claims import claim_name
from hami_sdk.model.objects import Pod


class ClaimUsers:
    """A *user* names a claim in its spec. It is the claim's *consumer* only once the claim is reserved for it."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}  # The key of this and the next is the pod's UID.
        self.unbound: dict[str, Pod] = {}
        self._by_claim: dict[str, dict[str, Pod]] = {}

    def of(self, key: str) -> Mapping[str, Pod]:
        """Returns a claim's users by UID."""
        return self._by_claim.get(key, {})

    def put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        self.drop(uid)
        self.pods[uid] = pod
        if not pod.spec.node_name:
            self.unbound[uid] = pod
        for key in claim_keys(pod):
            self._by_claim.setdefault(key, {})[uid] = pod

    def drop(self, uid: str) -> Pod | None:
        """Returns the pod, if it was known."""
        pod = self.pods.pop(uid, None)
        self.unbound.pop(uid, None)
        for key in claim_keys(pod) if pod else ():
            del self._by_claim[key][uid]
            if not self._by_claim[key]:
                del self._by_claim[key]
        return pod


def claim_keys(pod: Pod) -> list[str]:
    names = (claim_name(pod, entry) for entry in pod.spec.resource_claims)
    return list(dict.fromkeys(f"{pod.metadata.namespace}/{name}" for name in names if name))
