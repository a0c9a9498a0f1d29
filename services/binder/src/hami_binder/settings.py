"""The binder's flags."""

from pydantic import AliasChoices, Field

from hami_sdk.service.settings import ApiClientSettings, Duration


class BinderSettings(ApiClientSettings):
    """Binds the pods that the scheduler filter has placed: POST /bind."""

    filter_address: str = "127.0.0.1:9396"
    """The scheduler filter's --grpc-bind."""
    node_lock_timeout: Duration = Field(
        default=300,
        validation_alias=AliasChoices("node_lock_timeout", "HAMI_NODE_LOCK_TIMEOUT", "HAMI_NODELOCK_EXPIRE"),
    )
    """The age at which a node lock may be taken over."""
    node_lock_retry_timeout: Duration = 28
    """How long a bind waits for a node lock. Keep it below the extender's httpTimeout."""
    scheduler_name: str = "hami-scheduler"
    """The component that the binder's events name as their source."""

    # The binder replaces a part of HAMi's scheduler, so scripts start it with these flags of that program.
    device_config_file: str = ""
    """Accepted and unused: the filter reads the device config."""
    enable_ascend: bool = False
    """Accepted and unused."""
    enable_iluvatar: bool = False
    """Accepted and unused."""
