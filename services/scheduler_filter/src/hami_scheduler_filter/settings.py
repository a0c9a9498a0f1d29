"""The scheduler filter's flags."""

import re
import socket
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hami_sdk.model.policy import CARD_POLICIES, NODE_POLICIES, DefaultPolicy, unknown_words
from hami_sdk.scheduling.holds import DEFAULT_HOLD_AFTER
from hami_sdk.scheduling.moves import limits
from hami_sdk.service.settings import Address, AdmissionSettings, ApiClientSettings, CommaList, Duration


def _policy_validator(known: tuple[str, ...], *, several: bool) -> AfterValidator:
    def validate(policy: str) -> str:
        if unknown_words(policy, known) or not policy or ("," in policy and not several):
            raise ValueError(f"choose from {', '.join(known)}")
        return policy

    return AfterValidator(validate)


def _check_lease(lease: str) -> str:
    if lease and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9][a-z0-9.-]*", lease):
        raise ValueError("write it as NAMESPACE/NAME")
    return lease


class FilterSettings(AdmissionSettings, ApiClientSettings):
    """Decides which node and cards each pod gets: POST /filter, and the gRPC API."""

    grpc_bind: Address = "127.0.0.1:9396"
    """Where to answer the binder, the webhook and the `hami` command."""
    legacy_metrics: bool = False
    """Also serve each of HAMi's metrics under its older name."""
    node_scheduler_policy: Annotated[str, _policy_validator(NODE_POLICIES, several=False)] = "binpack"
    """Which node a pod prefers, unless it says otherwise: binpack, spread or least-waste (which picks cards too)."""
    gpu_scheduler_policy: Annotated[str, _policy_validator(CARD_POLICIES, several=True)] = "spread"
    """Which cards a pod prefers: a comma list of binpack, spread, numa, mutex, topology-aware and least-waste."""
    node_label_selector: str = ""
    """Use only the nodes with these labels, as in k=v,k=v."""
    reservation_timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long cards are held for a pod whose bind has not come."""
    preemption: Literal["off", "report", "evict"] = "report"
    """For a pod that fits only in place of less important ones: do nothing, say so in an event, or evict them."""
    preemption_exempt_namespaces: CommaList = []
    """Namespaces, comma separated, whose pods are never evicted."""
    preemption_exempt_priority_classes: CommaList = []
    """PriorityClasses, comma separated, whose pods are never evicted."""
    reclaim: bool = True
    """Evict the pods of Queues that have borrowed cards, when another Queue is below its guarantee or fair share."""
    defrag: Literal["off", "report", "move"] = "report"
    """For a pod that fits only once others have moved: report that, or move them. `off` forbids drains too."""
    defrag_after: Annotated[Duration, Field(ge=0)] = limits.DEFAULT_DEFRAG_AFTER
    """How long a pod waits before others are moved for it."""
    drain_failed_cards: bool = False
    """Move the pods of a card that has been unhealthy for 30 s."""
    max_moves_at_once: Annotated[int, Field(ge=1, le=limits.MAX_MOVES_AT_ONCE)] | None = None
    """How many moves may be under way. The default is one for each 50 cards, and at least 5."""
    max_moves_per_hour: Annotated[int, Field(ge=1, le=limits.MAX_MOVES_PER_HOUR)] | None = None
    """How many pods may be moved in an hour. The default is one for each 4 cards, and at least 60."""
    move_cooling_off: Annotated[Duration, Field(ge=0)] = limits.DEFAULT_COOLING_OFF
    """How long a workload is left alone after one of its pods was moved. A drain does not wait for it."""
    move_timeout: Annotated[Duration, Field(gt=0)] = limits.DEFAULT_MOVE_TIMEOUT
    """How long after an eviction the replacement must be Ready. If it is not, the rest of the plan is given up."""
    hold_after: Annotated[Duration, Field(ge=0)] = DEFAULT_HOLD_AFTER
    """How long a large pod waits before pods of its own priority are refused the cards that are held for it."""
    nominate_from_nodes: Annotated[int, Field(ge=1)] = 2000
    """With at least this many nodes, a backlog of pods is nominated for nodes, which spares kube-scheduler's search."""
    gang_recovery_timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long a running gang may stay below its minimum. It is then reported, and --preemption=evict ends it."""
    overrun: Literal["report", "evict"] = "evict"
    """For a pod that is so far over its share of memory that a neighbour cannot get its own: say so, or evict it."""
    overrun_after: Duration = 30
    """How long a pod may be well over its share of memory before that counts as an overrun."""
    placeholder_namespace: str = ""
    """Where to create placeholder pods, which make an autoscaler add nodes for waiting pods. Empty turns that off."""
    leader_elect: bool = False
    """Needed with more than one replica: one leads, and the others forward to it."""
    leader_elect_resource_name: str = "hami-scheduler-filter"
    """The name of the Lease."""
    leader_elect_resource_namespace: str = "kube-system"
    """The namespace of the Lease."""
    leader_elect_lease_duration: Annotated[Duration, Field(ge=1)] = 12
    """How long the others wait for a leader that has stopped renewing the Lease."""
    leader_wait: Annotated[Duration, Field(gt=0)] = 8
    """How long kube-scheduler's calls wait for a leader. Keep it below the extender's httpTimeout."""
    yield_to_hami_in: CommaList = []
    """Namespaces, comma separated. Nothing is placed while HAMi holds the Lease named --scheduler-name in one."""
    own_kube_scheduler: str = ""
    """The prefix of our own kube-scheduler's host name. The filter does not yield to a Lease that it holds."""
    kube_scheduler_lease: Annotated[str, AfterValidator(_check_lease)] = ""
    """kube-scheduler's Lease, as NAMESPACE/NAME. The filter reports when nobody holds it."""
    advertise_address: str = ""
    """Where the other replicas reach this one's gRPC. The default is --grpc-bind."""
    pod_name: str = Field(default_factory=socket.gethostname)
    """This replica's name in the Lease."""
    pod_namespace: str = ""
    """If it runs as a pod: its namespace. That pod is then labelled as leader or follower."""
    insight_bind: Address = ""
    """Where to serve the aggregated API insight.hami.io, through which `kubectl hami` reads. Empty turns that off."""
    insight_cert_file: str = ""
    """The serving certificate of --insight-bind. It is reloaded when it changes."""
    insight_key_file: str = ""
    """The private key of --insight-cert-file."""
    node_agent_namespace: str = ""
    """Where the node agents run, which say what is really used. Empty turns that off."""
    node_agent_selector: str = "app.kubernetes.io/component=hami-node-agent"
    """The label selector of the node agents' pods."""
    node_agent_account: Annotated[str, Field(pattern=r"^([a-z0-9-]+:[a-z0-9][a-z0-9.-]*)?$")] = ""
    """The agents' service account, as NAMESPACE:NAME. Each usage report must then prove its node with a token."""
    kube_qps: float = 0
    """Accepted as HAMi's scheduler accepts it, and unused: the API server's own flow control paces our calls."""
    kube_burst: int = 0
    """Accepted and unused, like --kube-qps."""

    @property
    def move_limits(self) -> limits.MoveLimits:
        return limits.MoveLimits(
            self.max_moves_at_once, self.max_moves_per_hour, self.move_cooling_off, self.move_timeout
        )

    @property
    def default_policy(self) -> DefaultPolicy:
        return DefaultPolicy(self.node_scheduler_policy, self.gpu_scheduler_policy)
