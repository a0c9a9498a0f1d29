"""The node agent runs on through a restore of etcd, and then agrees with the restored cluster."""

import shutil
import signal

import pytest

from hami_lab.manifests import nvidia
from tests.node.rig import share, start_rig

pytestmark = pytest.mark.asyncio(loop_scope="module")


def take_snapshot(cluster):
    etcd = cluster.processes["etcd"]
    etcd.send(signal.SIGSTOP)
    shutil.copytree(cluster.folder / "etcd", cluster.folder / "snapshot")
    etcd.send(signal.SIGCONT)


async def restore_snapshot(cluster):
    etcd, api_server = cluster.processes["etcd"], cluster.processes["kube-apiserver"]
    await api_server.kill()
    await etcd.kill()
    shutil.rmtree(cluster.folder / "etcd")
    (cluster.folder / "snapshot").rename(cluster.folder / "etcd")
    await etcd.start()
    await api_server.start()
    await cluster.api_server_ready()


async def test_the_inventory_is_published_again_and_the_pods_are_those_of_the_snapshot(cluster):
    rig = await start_rig(cluster, "n1")
    first, second = await rig.cards()
    await rig.run("restored", nvidia(1, 1000), f"{share(second, 1000)};")
    take_snapshot(cluster)
    await cluster.delete_pods("restored")
    later = await rig.run("later", nvidia(1, 40000), f"{share(first, 40000)};")
    files_of_later = rig.lib / "containers" / f"{later['metadata']['uid']}_main"
    assert files_of_later.exists()
    rig.set_cards({"count": 3})
    await rig.cards(lambda cards: len(cards) == 3)

    await restore_snapshot(cluster)

    await rig.cards(lambda cards: len(cards) == 3)
    await cluster.until("the files of the pod that never was to go", lambda: not files_of_later.exists())
    pod = await rig.run("new", nvidia(1, 40000), f"{share(first, 40000)};")
    assert rig.kubelet.environment(pod)["CUDA_DEVICE_MEMORY_LIMIT_0"] == "40000m"
    rig.set_cards({"count": 1}, {"lost": True}, {"count": 1})
    await rig.event("DeviceUnhealthy", saying="Its tenants: default/restored")
