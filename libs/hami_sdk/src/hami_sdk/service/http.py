"""JSON over HTTP, as the API server and kube-scheduler speak it."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from hami_sdk.model.objects import Pod

T = TypeVar("T")
MAX_BODY_BYTES = 128 * 2**20  # a simulation posts whole Node objects: 5,000 of them at 25 kB
MAX_POD_BYTES = 20 * 2**20  # the API server takes 3 MiB, and writes a byte as up to six
# Memory and time go by the number of values, and `{},` is one in three bytes. Commas are counted, which is quick.
MAX_BODY_COMMAS = 8_000_000
MAX_POD_COMMAS = 250_000
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # all that decoding JSON can raise
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_pod = msgspec.json.Decoder(Pod).decode


def json_handler(
    decode: Callable[[bytes], T],
    handle: Callable[[T], Awaitable[object]],
    refuse: Callable[[str], web.Response],
    most_bytes: int = MAX_BODY_BYTES,
) -> Handler:
    """`refuse` words the answer to a malformed body, in the form that the caller shows to its users."""

    async def handler(request: web.Request) -> web.Response:
        if (request.content_length or 0) > most_bytes:
            raise web.HTTPRequestEntityTooLarge(most_bytes, request.content_length or 0)
        sized = request if most_bytes == request.client_max_size else request.clone(client_max_size=most_bytes)
        content = await sized.read()
        try:
            body = decode(_within(MAX_BODY_COMMAS, content, "it"))
        except MALFORMED as error:
            return refuse(f"malformed request body: {error}")
        return json_reply(await handle(body))

    return handler


def decode_pod(content: bytes | msgspec.Raw) -> Pod:
    """One that a caller has sent. Raises one of MALFORMED."""
    return _decode_pod(_within(MAX_POD_COMMAS, bytes(content), "the pod"))


def _within(most_commas: int, content: bytes, what: str) -> bytes:
    if len(content) > most_commas and content.count(b",") > most_commas:
        raise msgspec.ValidationError(f"{what} has more than the limit of {most_commas} values")
    return content


def extender_fields(body: bytes) -> dict[str, msgspec.Raw]:
    """The top-level fields of a call from kube-scheduler, by lower-case name: Go ignores their case, so must we."""
    return {key.lower(): value for key, value in _decode_fields(body).items()}


def refuse_bad_request(cause: str) -> web.Response:
    return web.Response(status=400, text=cause)


def refuse_extender_call(cause: str) -> web.Response:
    return json_reply({"Error": cause})  # kube-scheduler shows no body of any other status


def json_reply(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")
