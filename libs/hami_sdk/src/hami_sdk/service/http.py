"""JSON over HTTP, as the API server and kube-scheduler speak it."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from hami_sdk.model.objects import Pod

T = TypeVar("T")
MAX_BODY_BYTES = 128 * 2**20  # A simulation posts whole Node objects, up to 5,000 of 25 kB each.
MAX_POD_BYTES = 20 * 2**20  # The API server accepts 3 MiB, and may escape one byte as six.
# Decoding costs memory and time for each value, and a value can be as short as `{},`. Counting commas is a quick
# way to bound the number of values.
MAX_BODY_COMMAS = 8_000_000
MAX_POD_COMMAS = 250_000
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # Decoding JSON raises only these.
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_pod = msgspec.json.Decoder(Pod).decode


def json_handler(
    decode: Callable[[bytes], T],
    handle: Callable[[T], Awaitable[object]],
    refuse: Callable[[str], web.Response],
    max_bytes: int = MAX_BODY_BYTES,
) -> Handler:
    """Returns a handler for POSTs of JSON. `refuse` answers a malformed body in a form that the caller will show."""

    async def handler(request: web.Request) -> web.Response:
        if (request.content_length or 0) > max_bytes:
            raise web.HTTPRequestEntityTooLarge(max_bytes, request.content_length or 0)
        sized = request if max_bytes == request.client_max_size else request.clone(client_max_size=max_bytes)
        content = await sized.read()
        try:
            body = decode(_limit_commas(MAX_BODY_COMMAS, content, "it"))
        except MALFORMED as error:
            return refuse(f"malformed request body: {error}")
        return json_reply(await handle(body))

    return handler


def decode_pod(content: bytes | msgspec.Raw) -> Pod:
    """Decodes a pod that a caller has sent, within the size limits. Raises one of MALFORMED."""
    return _decode_pod(_limit_commas(MAX_POD_COMMAS, bytes(content), "the pod"))


def _limit_commas(max_commas: int, content: bytes, what: str) -> bytes:
    if len(content) > max_commas and content.count(b",") > max_commas:
        raise msgspec.ValidationError(f"{what} has more than the limit of {max_commas} values")
    return content


def extender_fields(body: bytes) -> dict[str, msgspec.Raw]:
    """Returns the top-level fields of a call from kube-scheduler by lower-case name, because Go ignores their case."""
    return {key.lower(): value for key, value in _decode_fields(body).items()}


def refuse_bad_request(cause: str) -> web.Response:
    return web.Response(status=400, text=cause)


def refuse_extender_call(cause: str) -> web.Response:
    return json_reply({"Error": cause})  # kube-scheduler shows the body only if the status is 200.


def json_reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")
