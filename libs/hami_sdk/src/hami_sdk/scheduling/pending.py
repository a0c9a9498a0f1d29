"""The input of every action: a pod that needs a node."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_sdk.engine.score.preferences import PreferenceScores
from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.vendors.pod_request import PodRequest


class PendingPod(NamedTuple):
    """An unbound pod, with the nodes that it may be placed on."""

    uid: str
    name: str
    pod_request: PodRequest
    nodes: Sequence[str]
    preference_scores: PreferenceScores | None = None
    host: HostResources = NO_HOST  # Later members of its gang see this much of its node taken.
