"""What least-waste knows beyond the ledger. Like the ledger, it is rebuilt from the cluster."""

from contextlib import suppress

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.distribution import RequestDistribution, shapes_in
from hami_sdk.engine.score.least_waste.node_value import NodeValueModel
from hami_sdk.engine.score.least_waste.stranded import stranded
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.hosts import host_or_nothing, host_request
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps, finish
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.vendors.registry import Vendors


class WorkloadStats:
    """What the cluster's pods request, and what that makes each node worth."""

    def __init__(self, ledger: Ledger, vendors: Vendors) -> None:
        self._ledger, self._vendors = ledger, vendors
        self.distribution = RequestDistribution()
        self._models: dict[str, NodeValueModel] = {}  # They are made only once a pod asks for the policy.

    def observe(self, pod: Pod) -> None:
        """Counts a bound pod of any scheduler. The ledger must have its charge already."""
        uid = pod.metadata.uid
        if uid in self._ledger.charges and uid not in self.distribution:
            _, host = self._ledger.hosts.held_by(uid)
            with suppress(ErrInvalidDeviceRequest):
                self.distribution.add_shapes(uid, shapes_in(*self._vendors.read_demand(pod)), host)

    def expect(self, uid: str, pod_request: PodRequest) -> None:
        """Counts a least-waste pod before it is placed. Other pods count once they are bound or unschedulable."""
        if pod_request.policy.least_waste:
            self.distribution.add(uid, pod_request, pod_request.host)

    def note_unschedulable(self, uid: str, pod: Pod, pod_request: PodRequest) -> None:
        """Counts a pod that found no room, because capacity that it cannot use is stranded whatever its policy."""
        if uid not in self.distribution:
            self.distribution.add(uid, pod_request, host_or_nothing(host_request, pod))

    def forget(self, uid: str) -> None:
        self.distribution.remove(uid)

    def value_models(self) -> dict[str, NodeValueModel]:
        """Returns an up-to-date model for each device pool that has both cards and demand."""
        for device_pool in self._ledger.tables.keys() - self._models.keys():
            self._models[device_pool] = NodeValueModel(device_pool, self._ledger, self.distribution, self._ledger.hosts)
        return {pool: self._models[pool] for pool in self._ledger.tables if self._models[pool].refresh()}

    def stranded(self) -> dict[str, float]:
        """Returns, for each device pool, how many cards' worth of free capacity the cluster's pods cannot use."""
        return finish(self.survey())

    def survey(self) -> Steps[dict[str, float]]:
        """Does the work of `stranded` in steps."""
        found = {}
        for device_pool in list(self._ledger.tables):
            found[device_pool] = yield from stranded(device_pool, self._ledger, self.distribution)
        return found
