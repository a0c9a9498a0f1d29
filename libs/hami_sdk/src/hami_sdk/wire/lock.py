"""The node lock of HAMi's plugins: `<RFC 3339 time>,<namespace>,<pod>`, or a bare time.

Allocate names no pod, so those plugins learn from the lock whom they are serving, and remove it when done.
"""

from datetime import UTC, datetime

from msgspec import Struct

from hami_sdk.model.errors import WireError


def rfc3339(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class NodeLock(Struct, frozen=True):
    """When a node's lock was taken, and for which pod."""

    taken_at: float  # Unix seconds
    namespace: str = ""
    pod: str = ""

    def encode(self) -> str:
        if not self.pod:
            return rfc3339(self.taken_at)
        # With microseconds, which Go reads too: two binds of one name must not take each other's lock for their own.
        time = datetime.fromtimestamp(self.taken_at, UTC).isoformat().replace("+00:00", "Z")
        return f"{time},{self.namespace},{self.pod}"

    @classmethod
    def decode(cls, text: str) -> "NodeLock":
        time, *owner = text.split(",")
        try:
            taken_at = datetime.fromisoformat(time)
        except ValueError as error:
            raise WireError(f"lock {text[:120]!r} does not start with a time") from error
        if len(owner) not in (0, 2) or taken_at.tzinfo is None:
            raise WireError(f"lock {text[:120]!r} is not <RFC 3339 time>,<namespace>,<pod>")
        return cls(taken_at.timestamp(), *owner)
