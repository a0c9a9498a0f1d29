"""Reads a pod's request by this filter's settings."""

from hami_sdk.admission.admit import protect_others
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.vendors.registry import Vendors


class PodRequestReader:
    """Reads and validates requests. It repeats the webhook's checks, because a pod may have bypassed the webhook."""

    def __init__(self, vendors: Vendors, policy: DefaultPolicy, admission: AdmissionConfig) -> None:
        self._vendors, self._policy, self._admission = vendors, policy, admission

    def read(self, pod: Pod) -> PodRequest:
        """Raises ErrInvalidDeviceRequest or Forbidden."""
        pod_request = self._vendors.read_pod_request(pod, self._policy)
        if pod_request.requests or pod_request.joined:
            protect_others(pod, pod_request, self._vendors, self._admission)
        return pod_request
