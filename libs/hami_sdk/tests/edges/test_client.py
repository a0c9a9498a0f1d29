"""The real client, against a server on loopback that answers as the API server can."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import connector, web
from aiohttp.test_utils import TestServer as Server
from kubernetes.aio.config import incluster_config

from hami_sdk.kube import client as client_module
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.client import Client
from hami_sdk.kube.credentials import Credentials
from hami_sdk.model.errors import ConfigError


class Stage:
    def __init__(self, folder, resources):
        self.folder, self.resources = folder, resources
        self.token, self.script, self.calls = "first", [], 0
        self.release, self.peers = asyncio.Event(), []

    async def answer(self, request):
        self.calls += 1
        self.peers.append(request.transport.get_extra_info("peername"))
        if (shown := request.headers.get("Authorization", "")[7:]) != self.token:
            return web.json_response({"message": "Unauthorized"}, status=401 if shown else 403)
        if request.path == "/watch":
            reply = web.StreamResponse()
            await reply.prepare(request)
            await reply.write(b"one\ntw")
            await self.release.wait()
            await reply.write(b"o\n" + b"x" * 10 * 2**20 + b"\ncut")
            return reply
        if request.path == "/deep":
            return web.Response(body=b'{"kept":1,"deep":%b%b}\n' % (b"[" * 50_000, b"]" * 50_000))
        status, pause = self.script.pop(0) if self.script else (200, None)
        return web.json_response({"message": "said"}, status=status, headers={"Retry-After": pause} if pause else {})

    def write(self, name, user, context="a"):
        config = {
            "current-context": context,
            "clusters": [{"name": context, "cluster": {"server": self.url}}],
            "users": [{"name": context, "user": user}],
            "contexts": [{"name": context, "context": {"cluster": context, "user": context, "namespace": name}}],
        }
        (self.folder / name).write_text(json.dumps(config))
        return str(self.folder / name)

    async def connect(self, user=None, **options):
        client = await Client.connect(**{"file": self.write("config", user or {"token": "first"}), **options})
        self.resources.push_async_callback(client.close)
        return client

    def rotate(self, token):
        """Returns the ways in which a kubeconfig can follow it."""
        self.token, version = token, "client.authentication.k8s.io/v1"
        (self.folder / "token").write_text(f"{token}\n")
        issued = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        (self.folder / "issued").write_text(json.dumps(issued))
        plugin = {"apiVersion": version, "command": "sh", "args": ["-c", f"cd {self.folder}; echo >>runs; cat issued"]}
        return {"exec": {"exec": plugin}, "tokenFile": {"tokenFile": str(self.folder / "token")}}


@pytest.fixture
async def stage(tmp_path):
    async with AsyncExitStack() as resources:
        stage, app = Stage(tmp_path, resources), web.Application()
        app.router.add_route("*", "/{path:.*}", stage.answer)
        stage.url = str((await resources.enter_async_context(Server(app))).make_url(""))
        yield stage
        stage.release.set()


async def status_of(call):
    try:
        await call
    except ApiError as error:
        return error.status
    return 200


async def test_a_watch_line_may_be_of_any_length_and_a_cut_one_is_handed_on(stage):
    stage.release.set()
    lines = [line async for line in (await stage.connect()).stream("/watch", 60)]
    assert [(line[:4], len(line)) for line in lines] == [
        (b"one\n", 4),
        (b"two\n", 4),
        (b"xxxx", 10 * 2**20 + 1),
        (b"cut", 3),
    ]


async def test_a_reply_or_an_event_of_any_depth_can_be_decoded(stage):
    client = await stage.connect()
    replies = [await client.call("GET", "/deep"), *[line async for line in client.stream("/deep", 60)]]
    assert [json.loads(reply)["kept"] for reply in replies] == [1, 1]


@pytest.mark.parametrize("way", ["exec", "tokenFile"])
async def test_expired_credentials_are_renewed_without_failing_a_call_or_a_watch(stage, way):
    client = await stage.connect(stage.rotate("first")[way])
    watch = client.stream("/watch", 60)
    assert await anext(watch) == b"one\n"
    stage.rotate("second")
    assert await asyncio.gather(*(status_of(client.call("POST", "/", {})) for _ in range(20))) == [200] * 20
    stage.release.set()
    assert len([line async for line in watch]) == 3
    if way == "exec":
        assert (stage.folder / "runs").read_text() == "\n\n"  # once at the start, and once for all twenty


async def test_a_plugin_that_fails_once_does_not_leave_us_anonymous(stage, monkeypatch):
    monkeypatch.setattr(client_module, "_SECONDS_BETWEEN_RENEWALS", 0)
    client = await stage.connect(stage.rotate("first")["exec"])
    stage.rotate("second")
    (stage.folder / "issued").unlink()
    assert await status_of(client.call("GET", "/")) == 401
    stage.rotate("second")
    assert await status_of(client.call("GET", "/")) == 200


async def test_credentials_that_stay_wrong_are_tried_twice(stage):
    assert await status_of((await stage.connect({"token": "wrong"})).call("GET", "/")) == 401
    assert stage.calls == 2


async def test_a_service_account_token_is_read_anew(stage, monkeypatch):
    stage.rotate("first")
    for name in "SERVICE_TOKEN_FILENAME", "SERVICE_CERT_FILENAME":
        monkeypatch.setattr(incluster_config, name, str(stage.folder / "token"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", stage.url.rpartition(":")[2])
    credentials = Credentials("")
    await credentials.load()
    stage.rotate("second")
    assert (await credentials.load()).api_key["BearerToken"].split() == ["bearer", "second"]


@pytest.mark.parametrize(
    ("path", "script", "status", "calls"),
    [
        ("/", [(429, "0")] * 10, 200, 11),
        ("/", [(429, "0")] * 11, 429, 11),
        ("/", [(503, "0")], 200, 2),
        ("/", [(503, None)], 503, 1),
        ("/", [(504, "0")], 504, 1),  # the write may have happened
        ("/", [(429, "3600")], 429, 1),  # past the call's timeout
        ("/eviction", [(429, "0")], 429, 1),
    ],
)
async def test_a_call_is_repeated_only_when_the_server_turned_it_away_untried(stage, path, script, status, calls):
    stage.script = list(script)
    assert (await status_of((await stage.connect()).call("POST", path, {})), stage.calls) == (status, calls)


async def test_a_silent_server_is_no_answer(stage):
    assert await status_of((await stage.connect(timeout=0.2)).call("GET", "/watch")) == 0


async def test_calls_wait_for_a_free_connection_within_their_timeout_and_all_connections_are_probed(stage, monkeypatch):
    made, make = [], client_module._keepalive_socket
    monkeypatch.setattr(client_module, "_keepalive_socket", lambda address: made.append(make(address)) or made[-1])
    client = await stage.connect(timeout=0.2)
    watches = [client.stream("/watch", 60) for _ in range(100)]
    assert set(await asyncio.gather(*map(anext, watches))) == {b"one\n"}
    assert (await status_of(client.call("GET", "/")), stage.calls) == (0, 100)
    assert {each.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE) for each in made} == {1}
    for watch in watches:
        await watch.aclose()


async def test_of_several_kubeconfigs_the_first_names_the_context(stage):
    (stage.folder / "empty").touch()
    files = [stage.folder / "empty", stage.write("a", {"token": "first"}), stage.write("b", {"token": "other"}, "b")]
    assert await status_of((await stage.connect(file=":".join(map(str, files)))).call("GET", "/")) == 200
    credentials = Credentials(":".join([*map(str, files), stage.write("c", {}, "a")]))
    assert (credentials.namespaces(), credentials.context) == ({"a": "a", "b": "b"}, "a")


@pytest.mark.parametrize("text", [b"", b"just words", b"[1]", b"clusters: 3", b"{", b"\xff\xff", b"users: [{}, {}]"])
async def test_a_file_that_is_no_kubeconfig_is_named(tmp_path, text):
    (tmp_path / "config").write_bytes(text)
    with pytest.raises(ConfigError, match=f"cannot find the cluster .{tmp_path}"):
        await Client.connect(file=str(tmp_path / "config"))


async def test_the_environments_proxy_is_used_unless_it_exempts_the_server(stage, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(ApiError, match="Proxy"):
            await (await stage.connect()).call("GET", "/")
        monkeypatch.setenv("no_proxy", "example.com,127.0.0.1")
        assert await (await stage.connect()).call("GET", "/")


async def test_a_connection_that_does_not_come_about_is_dialled_again(stage, monkeypatch):
    client, dials = await stage.connect(), []
    connect = connector.aiohappyeyeballs.start_connection

    async def dead_at_first(**arguments):
        dials.append(arguments)
        if len(dials) == 1:
            await asyncio.Future()
        return await connect(**arguments)

    monkeypatch.setattr(connector.aiohappyeyeballs, "start_connection", dead_at_first)
    monkeypatch.setattr(client_module, "_MAX_FIRST_CONNECT_TIMEOUT", 0.3)
    assert await status_of(client.call("POST", "/")) == 200
    assert len(dials) > 1 and stage.calls == 1


async def test_after_a_call_that_got_no_answer_no_earlier_connection_is_used(stage, monkeypatch):
    monkeypatch.setattr(client_module, "_SUSPECT_SILENCE", 0)
    client = await stage.connect()
    await asyncio.gather(*(client.call("GET", "/") for _ in range(3)))
    earlier = set(stage.peers)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.call("GET", "/watch"), 0.1)
    await client.call("GET", "/")
    assert len(earlier) == 3 and stage.peers[-1] not in earlier
