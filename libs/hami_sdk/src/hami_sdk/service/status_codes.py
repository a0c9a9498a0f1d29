"""Translates between HTTP's status codes and gRPC's, so that a failure keeps its meaning on the way to the caller."""

from grpc import StatusCode

# With these codes, the caller cannot tell whether the call took effect.
NO_ANSWER = frozenset({StatusCode.UNAVAILABLE, StatusCode.DEADLINE_EXCEEDED, StatusCode.CANCELLED})

_HTTP_STATUSES = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.INTERNAL: 500,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.UNAVAILABLE: 503,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
_GRPC_CODES = {status: code for code, status in _HTTP_STATUSES.items()} | {
    0: StatusCode.UNAVAILABLE,  # This is ApiError's status for a call that got no answer.
    422: StatusCode.INVALID_ARGUMENT,
    502: StatusCode.UNAVAILABLE,
}


def grpc_code_of(http_status: int) -> StatusCode:
    return _GRPC_CODES.get(http_status, StatusCode.UNKNOWN)


def http_status_of(code: StatusCode) -> int:
    return _HTTP_STATUSES.get(code, 500)
