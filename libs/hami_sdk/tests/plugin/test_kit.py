"""The parts of the device-plugin kit that a whole node does not reach."""

import threading

import grpc
import pytest

from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.model.objects import Container, Metadata, Pod, PodSpec
from hami_sdk.plugin.allocator import Allocator, DriverThread
from hami_sdk.plugin.driver import Allocation, Driver, NodeView, Offer, Reply, Tenant, Units
from hami_sdk.plugin.endpoint import Endpoint
from hami_sdk.plugin.files import make_folder, remove_orphans, write_file
from hami_sdk.plugin.listing import preferred_ids
from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.plugin.views import pack_tenant, pack_view
from hami_sdk.proto.device_plugin_pb2 import ContainerPreferredAllocationRequest
from hami_sdk.proto.node_agent_pb2 import GrantReply
from hami_sdk.service.settings import parse_settings
from hami_sdk.wire.slots import Share

OFFER = Offer("example.com/card", "card.sock", [], "WORD")


class Agent:
    """It grants to each pod in turn, and all but the last turn out to have been replaced."""

    def __init__(self, *uids):
        self.uids, self.settled = list(uids), []

    async def Grant(self, request, **_):
        pod = Pod(Metadata("p", uid=self.uids.pop(0)), PodSpec((Container("main"),)))
        tenant = Tenant(pod, "WORD", 0, [Share("card", "WORD", 1, 0)])
        return GrantReply(tenant=pack_tenant(tenant), view=pack_view(NodeView("n1", pods=[pod], tenants=[tenant])))

    async def Settle(self, request, **_):
        if self.uids:
            raise grpc.aio.AioRpcError(grpc.StatusCode.ABORTED, grpc.aio.Metadata(), grpc.aio.Metadata())
        self.settled.append(request)


class Scripted(Driver):
    def __init__(self, action=lambda: None):
        self.action = action

    def scan(self, node):
        raise NotImplementedError

    def allocate(self, tenant, node):
        self.action()
        return Allocation(Reply(envs={"POD": tenant.pod.metadata.uid}), {"made": "this"})


async def test_a_pod_replaced_under_its_name_gets_its_own_reply():
    agent = Agent("old", "new")
    reply = await Allocator(Scripted(), DriverThread(), agent, 60).allocate(OFFER, ["id"])
    assert (reply.envs["POD"], [dict(each.annotations) for each in agent.settled]) == ("new", [{"made": "this"}])


async def test_a_driver_that_hangs_does_not_hold_up_the_kubelet():
    released = threading.Event()
    with pytest.raises(HamiError, match="no answer within"):
        await Allocator(Scripted(released.wait), DriverThread(), Agent("p"), 0.05).allocate(OFFER, ["id"])
    released.set()


async def test_a_bug_in_a_driver_fails_that_pod_and_is_recorded():
    agent = Agent("p")
    with pytest.raises(HamiError, match="division by zero"):
        await Allocator(Scripted(lambda: 1 / 0), DriverThread(), agent, 60).allocate(OFFER, ["id"])
    assert "division by zero" in agent.settled[0].failure


def test_a_list_that_the_kubelet_would_drop_is_refused(tmp_path):
    units = [Units("card", [f"{number:046}" for number in range(80_000)], True)]
    with pytest.raises(ConfigError, match="80000 devices"):
        Endpoint(tmp_path, Offer("example.com/card", "card.sock", units), None, None, None)


def test_preferred_ids_keep_those_that_must_be_reused_and_follow_the_grant():
    units = [Units(card, [f"{card}{slot}" for slot in range(3)], True) for card in "abc"]
    request = ContainerPreferredAllocationRequest(
        available_device_ids=["a1", "b0", "b2", "c1", "c2"], must_include_device_ids=["b2"], allocation_size=3
    )
    assert preferred_ids(units, ["c", "b", "c"], request) == ["b2", "c1", "c2"]


@pytest.mark.parametrize("flag", ["--kube-timeout=5s", "--legacy-metrics"])
def test_a_plugin_refuses_the_flags_that_only_the_agent_uses(flag, capsys):
    with pytest.raises(SystemExit):
        parse_settings(PluginSettings, "plugin", [flag])
    assert f"unrecognized arguments: {flag}" in capsys.readouterr().err


def test_links_are_not_followed(tmp_path):
    (kept := tmp_path / "kept").mkdir(0o700)
    (kept / "file").touch()
    (link := tmp_path / "gone_main").symlink_to(kept)
    with pytest.raises(NotADirectoryError):
        make_folder(link, 0o777)
    (tmp_path / "live_main").mkdir()
    remove_orphans(tmp_path, {"live"})
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept", "live_main"]
    assert kept.stat().st_mode & 0o777 == 0o700


def test_a_file_replaces_the_folder_that_a_runtime_made_in_its_place(tmp_path):
    (path := tmp_path / "override").mkdir()
    write_file(path, b"A=1\n")
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("override", b"A=1\n")]
