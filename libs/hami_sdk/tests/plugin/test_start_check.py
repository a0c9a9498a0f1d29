"""A container starts only if the kubelet's checkpoint shows that it got its own reply."""

import msgspec
import pytest

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.checkpoint import read_replies
from hami_sdk.plugin.driver import Reply, Tenant
from hami_sdk.plugin.start_check import check_start, mark_reply
from tests.support.builders import gpu, pod

GPU = "nvidia.com/gpu"


def entry(uid, container, ids, made_for=None, position=0, resource=GPU):
    reply = Reply()
    if made_for:
        mark_reply(reply, Tenant(pod(gpu(), init=[gpu()], name=made_for), "NVIDIA", position, ()))
    fields = {"PodUID": uid, "ContainerName": container, "ResourceName": resource, "DeviceIDs": ids}
    return fields | {"AllocResp": reply.SerializeToString() or None}


@pytest.fixture
def start(tmp_path):
    def start(ids, *entries):
        checkpoint = {"Data": {"PodDeviceEntries": entries or None}, "Checksum": 1}
        (tmp_path / "kubelet_internal_checkpoint").write_bytes(msgspec.json.encode(checkpoint))
        check_start(read_replies(tmp_path), GPU, ids)

    return start


def test_only_the_container_with_anothers_reply_is_refused(start):
    entries = [
        entry("uid-a", "init0", {"0": ["d0"], "1": ["d1"]}, made_for="a"),
        entry("uid-a", "app0", {"0": ["d0"]}, made_for="a", position=1),
        entry("uid-deleted", "init0", {"-1": ["d2"]}, made_for="b"),
        entry("uid-c", "app0", {"-1": ["d3"]}, made_for="c"),
        entry("uid-deleted", "init0", {"-1": ["d0"]}, made_for="b", resource="example.com/other"),
    ]
    start(["d1", "d0"], *entries)
    start(["d0"], *entries)
    with pytest.raises(HamiError, match="uid-deleted/init0 was handed the share of uid-b/init0"):
        start(["d2"], *entries)
    with pytest.raises(HamiError, match="uid-c/app0 was handed the share of uid-c/init0"):
        start(["d3"], *entries)


def test_a_container_that_another_plugin_served_can_restart(start):
    start(["d0"], entry("uid-old", "main", {"-1": ["d0"]}))


def test_devices_that_the_checkpoint_does_not_show_are_refused(start):
    with pytest.raises(HamiError, match="does not show which container"):
        start(["d0"])
