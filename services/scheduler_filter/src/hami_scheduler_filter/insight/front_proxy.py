"""Finds out which user a request to the aggregated API is from.

The API server authenticates the user and names them in headers. Those are trusted only from a client whose
certificate the cluster's front-proxy CA signed.
"""

import logging
import ssl
from pathlib import Path
from urllib.parse import unquote

import msgspec
from aiohttp import web

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Object
from hami_sdk.proto.insight_pb2 import Viewer
from hami_sdk.service.callers import common_names
from hami_sdk.service.tls import Reloading, forbid_resumption, server_context

log = logging.getLogger(__name__)
_EXTRA_PREFIX = "x-remote-extra-"


class _ConfigMap(Object):
    data: dict[str, str] = {}


class FrontProxyAuthenticator:
    """Trusts the CA and the client names that the API server publishes in a ConfigMap. Until then it trusts nobody."""

    def __init__(self, api: Api, cert_file: str, key_file: str) -> None:
        self._files = (cert_file, key_file)
        self._allowed_names: list[str] = []  # An empty list allows any name that the CA has signed.
        self._authorities = ""
        self._contexts = Reloading(self._context, *self._files)
        self.tls = self._contexts.latest()
        self.tls.sni_callback = self._use_latest
        selector = "metadata.name=extension-apiserver-authentication"
        path = path_of("configmaps", "kube-system")
        self.watch = Watch(api, path, _ConfigMap, self._put, lambda _: None, fieldSelector=selector)

    def viewer(self, request: web.Request) -> Viewer:
        """Returns the user whom the API server names. Raises ApiError if the request is from anyone else."""
        user = request.headers.get("X-Remote-User")
        if not user or not self._is_from_api_server(request):
            raise ApiError(401, "this API is reached through the Kubernetes API server")
        viewer = Viewer(user=user, groups=request.headers.getall("X-Remote-Group", []))
        for header, value in request.headers.items():
            if header.lower().startswith(_EXTRA_PREFIX):
                key = unquote(header.lower().removeprefix(_EXTRA_PREFIX))
                viewer.extra[key].values.append(value)
        return viewer

    def _is_from_api_server(self, request: web.Request) -> bool:
        names = common_names(request)
        if not names:
            return False
        return not self._allowed_names or names[0] in self._allowed_names

    def _put(self, config: _ConfigMap) -> None:
        self._allowed_names = msgspec.json.decode(config.data.get("requestheader-allowed-names", "[]")) or []
        self._authorities = config.data.get("requestheader-client-ca-file", "")
        if not self._authorities:
            log.warning("the API server has no --requestheader-client-ca-file, so `kubectl hami` cannot reach us")
        self._contexts = Reloading(self._context, *self._files)

    def _context(self, cert_file: Path, key_file: Path) -> ssl.SSLContext:
        context = server_context(cert_file, key_file)
        context.verify_mode = ssl.CERT_REQUIRED
        forbid_resumption(context)
        if self._authorities:
            context.load_verify_locations(cadata=self._authorities)
        return context

    def _use_latest(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._contexts.latest()
