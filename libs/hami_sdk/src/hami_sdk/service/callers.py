"""Authorises calls under mutual TLS. A caller is known by its certificate's common name."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler

# These are the common names that more than one service needs.
FILTER = "hami-scheduler-filter"
KUBE_SCHEDULER = "hami-kube-scheduler"

_PROBES = ("/healthz", "/readyz")
_OPEN_TO_KNOWN_CALLERS = ("/grpc.health.v1.Health/*", "/grpc.reflection.*")
_http_caller: ContextVar[str] = ContextVar("http_caller")


class CallerPolicy:
    """Says which actions each caller of one service may take.

    An action is an HTTP path, a gRPC method's path, or a name that the service passes to `require`. The table holds
    shell-style patterns of actions, by common name.
    """

    def __init__(self, allowed: Mapping[str, Sequence[str]]) -> None:
        self._allowed = allowed
        self.why_refused = lru_cache(maxsize=256)(self._why_refused)

    def _why_refused(self, caller: str, action: str) -> str | None:
        if caller in self._allowed:
            patterns = (*self._allowed[caller], *_OPEN_TO_KNOWN_CALLERS)
            if any(fnmatchcase(action, pattern) for pattern in patterns):
                return None
        return f"the certificate of {caller!r} gives no right to {action}"

    def require(self, action: str) -> None:
        """Refuses the current HTTP request unless its caller may take the action. Without mutual TLS, anyone may."""
        caller = _http_caller.get(None)
        if caller is not None and (why := self.why_refused(caller, action)):
            raise web.HTTPForbidden(text=why)

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in _PROBES:
            if not request.get_extra_info("peercert"):
                raise web.HTTPUnauthorized(text="this call needs a client certificate")
            _http_caller.set(",".join(common_names(request)))
            self.require(request.path)
        return await handler(request)


def common_names(request: web.Request) -> list[str]:
    """Returns the common names in the client's verified certificate. There are none if it sent no certificate."""
    certificate = request.get_extra_info("peercert") or {}
    return [value for part in certificate.get("subject", ()) for kind, value in part if kind == "commonName"]
