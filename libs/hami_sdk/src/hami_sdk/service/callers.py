"""Who may call what under mutual TLS. A caller is known by its certificate's common name; the rest are refused."""

from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import lru_cache

from aiohttp import web
from aiohttp.typedefs import Handler

FILTER = "hami-scheduler-filter"
PROBES = ("/healthz", "/readyz")
RESERVE = "reserve cards"  # by POST /filter, which can otherwise only simulate

_ANYONES = ("/grpc.health.v1.Health/*", "/grpc.reflection.*")
_RIGHTS = {
    "hami-kube-scheduler": ("/filter", RESERVE, "/preempt", "/bind"),
    "hami-autoscaler": ("/filter",),
    "hami-webhook": ("/hami.v1.Scheduler/CheckQuota",),
    "hami-binder": ("/hami.v1.Scheduler/Claim", "/hami.v1.Scheduler/Abandon"),
    "hami-reader": ("/hami.v1.Scheduler/CheckQuota", "/hami.v1.Insight/*"),
    FILTER: ("/hami.v1.*",),  # a standby passes calls on to the leader
}
_http_caller: ContextVar[str] = ContextVar("http_caller")


@lru_cache(maxsize=256)
def why_refused(caller: str, action: str) -> str | None:
    if caller in _RIGHTS and any(fnmatchcase(action, pattern) for pattern in (*_RIGHTS[caller], *_ANYONES)):
        return None
    return f"the certificate of {caller!r} gives no right to {action}"


def require(action: str) -> None:
    """Refuses the HTTP call being handled, unless its caller has that right or the listener is a local one."""
    if (caller := _http_caller.get(None)) is not None and (why := why_refused(caller, action)):
        raise web.HTTPForbidden(text=why)


@web.middleware
async def only_known_callers(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path not in PROBES:
        if not (certificate := request.get_extra_info("peercert")):
            raise web.HTTPUnauthorized(text="this call needs a client certificate")
        names = [value for part in certificate["subject"] for kind, value in part if kind == "commonName"]
        _http_caller.set(",".join(names))
        require(request.path)
    return await handler(request)
