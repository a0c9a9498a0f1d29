"""Serves Insight as an aggregated API, which users reach through the API server with their own kubeconfig."""

from base64 import urlsafe_b64decode
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from hami_scheduler_filter.insight.authorizer import Authorizer
from hami_scheduler_filter.insight.front_proxy import FrontProxyAuthenticator
from hami_scheduler_filter.insight.router import InsightRouter
from hami_sdk.kube.api import ApiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto import moves_pb2
from hami_sdk.service.http import json_reply
from hami_sdk.service.insight_client import API_ROOT, GROUP, MOVES_RESOURCES, RESOURCES, VERSION

_SERVICES = pb.DESCRIPTOR.services_by_name["Insight"], moves_pb2.DESCRIPTOR.services_by_name["Moves"]
_METHODS = {method.name: method for service in _SERVICES for method in service.methods}
_MAX_REQUEST_LINE = 2**15  # A query may name 64 nodes.
# Discovery lists only what kubectl itself can fetch, so that tools which back up or watch every kind skip this API.
_DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": f"{GROUP}/{VERSION}",
    "resources": [
        {
            "name": "explanations",
            "singularName": "explanation",
            "kind": "Explanation",
            "namespaced": True,
            "verbs": ["get"],
        }
    ],
}


class _Body(msgspec.Struct):
    request: str


class Gateway:
    """Authenticates, authorises and decodes each HTTP request, and hands it to the router."""

    def __init__(self, router: InsightRouter, authorizer: Authorizer, authenticator: FrontProxyAuthenticator) -> None:
        self._router, self._authorizer, self._authenticator = router, authorizer, authenticator
        self.app = web.Application(handler_args={"max_line_size": _MAX_REQUEST_LINE})
        self.app.router.add_get(API_ROOT, self._discovery)
        for method, resource in RESOURCES.items():
            handler = partial(self._serve, method)
            in_namespace = f"{API_ROOT}/namespaces/{{namespace}}/{resource.plural}"
            if method in MOVES_RESOURCES:
                self.app.router.add_route(resource.http_method, f"{API_ROOT}/{resource.plural}", handler)
            elif resource.verb == "get":
                self.app.router.add_route("GET", f"{in_namespace}/{{name}}", handler)
            elif resource.verb == "create":
                self.app.router.add_route("POST", in_namespace, handler)
            else:
                self.app.router.add_route("GET", in_namespace, handler)
                self.app.router.add_route("GET", f"{API_ROOT}/{resource.plural}", handler)

    async def _discovery(self, _: web.Request) -> web.Response:
        return json_reply(_DISCOVERY)

    async def _serve(self, method: str, request: web.Request) -> web.Response:
        try:
            message = await self._authorized_message(method, request)
            reply = await self._router.answer(method, message)
        except ApiError as error:
            return _failure_status(error)
        # `kubectl get explanation POD` sends no encoded request, and expects a Kubernetes object.
        if method == "Explain" and "request" not in request.query:
            metadata = {"namespace": reply.namespace, "name": reply.name}
            header = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "Explanation", "metadata": metadata}
            return json_reply(header | MessageToDict(reply))
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

    async def _authorized_message(self, method: str, request: web.Request) -> Any:
        plural, verb = RESOURCES[method]
        viewer = self._authenticator.viewer(request)
        target = {"namespace": "", **request.match_info}
        if not await self._authorizer.allows(viewer, group=GROUP, resource=plural, verb=verb, **target):
            raise ApiError(403, f"user {viewer.user!r} cannot {verb} {plural}.{GROUP} there")
        message = await _decode_message(method, request)
        # RBAC judged the path and the headers, so they replace whatever the message says about its target and user.
        message.inquiry.CopyFrom(pb.Inquiry(namespace=target["namespace"], viewer=viewer))
        if "name" in target:
            message.name = target["name"]
        return message


async def _decode_message(method: str, request: web.Request) -> Any:
    try:
        if request.method == "POST":
            encoded = msgspec.json.decode(await request.read(), type=_Body).request
        else:
            encoded = request.query.get("request", "")
        return GetMessageClass(_METHODS[method].input_type).FromString(urlsafe_b64decode(encoded))
    except (ValueError, DecodeError) as error:
        raise ApiError(400, f"malformed request: {error}") from error


def _failure_status(error: ApiError) -> web.Response:
    code = error.status or 503
    reason = HTTPStatus(code).phrase.replace(" ", "")
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
    return json_reply(status | {"message": str(error)}, code)
