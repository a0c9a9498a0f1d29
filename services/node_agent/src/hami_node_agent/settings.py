"""The node agent's flags."""

from pathlib import Path

from pydantic import Field

from hami_sdk.plugin.settings import NodeSettings
from hami_sdk.service.settings import Address, ApiClientSettings, Duration


class AgentSettings(NodeSettings, ApiClientSettings):
    """Publishes a node's cards, tells its device plugins which container to serve, and reports what containers use."""

    metrics_bind_address: Address = ":9394"
    """Where to serve /metrics. Empty turns that off."""
    legacy_metrics: bool = False
    """Also serve each of HAMi's metrics under its older name."""
    usage_bind: Address = ""
    """Where to serve usage over gRPC, for `hami top`. Anyone may read it, like /metrics. Empty turns that off."""
    filter_address: Address = ""
    """The scheduler filter's gRPC address, to which the driver's figures are sent. Empty turns that off."""
    filter_mtls_dir: str = ""
    """A folder with tls.crt, tls.key and ca.crt, for --filter-address. It may be filled later."""
    filter_token_file: Path | None = None
    """This pod's service account token for the audience hami-scheduler-filter, which proves its node."""
    feedback_interval: Duration = Field(5, gt=0)
    """How often to tell each container's limiter about priority and contention."""
    drain_quiet: Duration = 2
    """On a stop, how long no new pod must have been bound here before the agent or a plugin exits."""
    close_after_failures: Duration = 30
    """How long a vendor's cards take no placements after three failed allocations in a row."""
    publish_capacity: bool = False
    """Also publish the cards' total memory and cores as the node's capacity."""
