"""The same calls as an aggregated API, which users reach through the API server with their own kubeconfig.

The API server authenticates the user and names them in headers. Those are believed only from a client whose
certificate the cluster's front-proxy CA signed.
"""

import logging
import ssl
from base64 import urlsafe_b64decode
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError

from hami_scheduler_filter.insight.rights import Rights
from hami_scheduler_filter.insight.servicer import Servicer
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Object
from hami_sdk.proto.insight_pb2 import Viewer
from hami_sdk.service.http import json_reply
from hami_sdk.service.insight_client import CALLS, EXPLAIN, GROUP, VERSION, Call
from hami_sdk.service.tls import Reloading, server_context

log = logging.getLogger(__name__)
_ROOT = f"/apis/{GROUP}/{VERSION}"
_EXTRA = "x-remote-extra-"
# Only what kubectl itself can fetch, so that tools which back up or watch everything pass us by.
_DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": f"{GROUP}/{VERSION}",
    "resources": [
        {"name": "explanations", "singularName": "explanation", "kind": "Explanation", "namespaced": True}
        | {"verbs": ["get"]}
    ],
}


class _ConfigMap(Object):
    data: dict[str, str] = {}


class _Body(msgspec.Struct):
    request: str


class FrontProxy:
    """Whom to believe, as the API server publishes it. Until it has, nobody."""

    def __init__(self, api: Api, cert_file: str, key_file: str) -> None:
        self._files, self.names, self._authorities = (cert_file, key_file), list[str](), ""
        self._contexts = Reloading(self._context, *self._files)
        self.tls = self._contexts.latest()
        self.tls.sni_callback = self._use_latest
        only = "metadata.name=extension-apiserver-authentication"
        path = path_of("configmaps", "kube-system")
        self.watch = Watch(api, path, _ConfigMap, self._put, lambda _: None, fieldSelector=only)

    def _put(self, config: _ConfigMap) -> None:
        self.names = msgspec.json.decode(config.data.get("requestheader-allowed-names", "[]")) or []
        self._authorities = config.data.get("requestheader-client-ca-file", "")
        if not self._authorities:
            log.warning("the API server has no --requestheader-client-ca-file, so `kubectl hami` cannot reach us")
        self._contexts = Reloading(self._context, *self._files)

    def _context(self, cert_file: Path, key_file: Path) -> ssl.SSLContext:
        context = server_context(cert_file, key_file)
        context.verify_mode, context.num_tickets = ssl.CERT_REQUIRED, 0
        context.options |= ssl.OP_NO_TICKET  # a resumed session would outlive its CA
        if self._authorities:
            context.load_verify_locations(cadata=self._authorities)
        return context

    def _use_latest(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._contexts.latest()

    def viewer(self, request: web.Request) -> Viewer:
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        name = next((value for part in subject for kind, value in part if kind == "commonName"), None)
        if name is None or (self.names and name not in self.names) or not request.headers.get("X-Remote-User"):
            raise ApiError(401, "this API is reached through the Kubernetes API server")
        viewer = Viewer(user=request.headers["X-Remote-User"], groups=request.headers.getall("X-Remote-Group", []))
        for header, value in request.headers.items():
            if header.lower().startswith(_EXTRA):
                viewer.extra[unquote(header.lower().removeprefix(_EXTRA))].values.append(value)
        return viewer


class Gateway:
    def __init__(self, servicer: Servicer, rights: Rights, front_proxy: FrontProxy) -> None:
        self._servicer, self._rights, self._front_proxy = servicer, rights, front_proxy
        self.app = web.Application(handler_args={"max_line_size": 2**15})  # a query may name 64 nodes
        self.app.router.add_get(_ROOT, self._discovery)
        for call in CALLS:
            tail = f"{call.resource}/{{name}}" if call.verb == "get" else call.resource
            for scope in ("/namespaces/{namespace}", "")[: 2 if call.verb == "list" else 1]:
                method = "POST" if call.verb == "create" else "GET"
                self.app.router.add_route(method, f"{_ROOT}{scope}/{tail}", partial(self._serve, call))

    async def _discovery(self, _: web.Request) -> web.Response:
        return json_reply(_DISCOVERY)

    async def _serve(self, call: Call[Any], request: web.Request) -> web.Response:
        try:
            message = await self._message(call, request)
            reply = await self._servicer.answer(call, message)
        except ApiError as error:
            code = error.status or 503
            reason = HTTPStatus(code).phrase.replace(" ", "")
            status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}
            return json_reply(status | {"message": str(error)}, code)
        if call is EXPLAIN and "request" not in request.query:  # kubectl get explanation POD -o yaml
            metadata = {"namespace": reply.namespace, "name": reply.name}
            kind = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "Explanation", "metadata": metadata}
            return json_reply(kind | MessageToDict(reply))
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

    async def _message(self, call: Call[Any], request: web.Request) -> Any:
        """The path says what is asked about, and the headers by whom, whatever the message itself claims."""
        viewer, about = self._front_proxy.viewer(request), {"namespace": "", **request.match_info}
        if not await self._rights.allows(viewer, group=GROUP, resource=call.resource, verb=call.verb, **about):
            raise ApiError(403, f"user {viewer.user!r} cannot {call.verb} {call.resource}.{GROUP} there")
        try:
            body = msgspec.json.decode(await request.read(), type=_Body) if call.verb == "create" else None
            message = call.request.FromString(
                urlsafe_b64decode(body.request if body else request.query.get("request", ""))
            )
        except (ValueError, DecodeError) as error:
            raise ApiError(400, f"malformed request: {error}") from error
        message.inquiry.Clear()
        message.inquiry.namespace = about["namespace"]
        message.inquiry.viewer.CopyFrom(viewer)
        if "name" in about:
            message.name = about["name"]
        return message
