"""A process's pod and container, from the cgroups that kubelets and runtimes make."""

import os

import pytest

from hami_sdk.plugin.processes import container_of, identify_process

UID, OTHER = "0f3c1a2b-7d4e-4f5a-9b6c-1d2e3f4a5b6c", "11111111-2222-3333-4444-555555555555"
SLICE, ID = UID.replace("-", "_"), "5e" * 32
BURSTABLE = f"kubepods-burstable.slice/kubepods-burstable-pod{SLICE}.slice"
CGROUPS = {
    "v2, systemd, containerd": f"0::/kubepods.slice/{BURSTABLE}/cri-containerd-{ID}.scope\n",
    "v2, systemd, CRI-O": f"0::/kubepods.slice/kubepods-pod{SLICE}.slice/crio-{ID}.scope/container\n",
    "v2, cgroupfs": f"0::/kubepods/besteffort/pod{UID}/{ID}\n",
    "v2, from a cgroup namespace": f"0::/../../../burstable/pod{UID}/{ID}\n",
    "v1, cgroupfs, containerd": f"12:rdma:/\n11:memory:/kubepods/burstable/pod{UID}/{ID}\n0::/\n",
    "v1, cgroupfs, CRI-O": f"4:cpu,cpuacct:/kubepods/pod{UID}/crio-{ID}\n",
    "v1, a systemd kubelet with a cgroupfs runtime": (
        f"5:pids:/system.slice/containerd.service/kubepods-burstable-pod{SLICE}.slice:cri-containerd:{ID}\n"
    ),
    "kind": f"0::/docker/{'ab' * 32}/kubelet.slice/kubelet-kubepods-pod{SLICE}.slice/cri-containerd-{ID}.scope\n",
    "a node that is itself a pod": f"0::/kubepods/pod{'9' * 8}{OTHER[8:]}/{'ab' * 32}/kubepods/pod{UID}/{ID}\n",
    "a cgroup named after a neighbour": f"0::/kubepods/pod{UID}/{ID}/kubepods/pod{OTHER}/{'ab' * 32}\n",
}


@pytest.mark.parametrize("layout", CGROUPS)
def test_the_pod_and_the_container_are_found(layout):
    assert container_of(CGROUPS[layout], {UID, OTHER}) == (UID, ID)


@pytest.mark.parametrize("path", ["/user.slice/user-1000.slice/session-3.scope", f"/docker/{ID}", f"/pod{OTHER}/{ID}"])
def test_any_other_process_is_in_no_pod(path):
    assert container_of(f"0::{path}\n", {UID}) == ("", "")


def test_a_process_that_cannot_be_read_is_unknown_rather_than_foreign():
    assert identify_process(os.getpid(), ()).command
    assert [field.name for field, _ in identify_process(2**22 + 1, ()).ListFields()] == ["pid"]


def test_a_programs_name_stays_text(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text("0::/\n")
    (tmp_path / "7/comm").write_bytes(b"a\x1b[2J\xff\n")
    assert identify_process(7, (), tmp_path).command == "a[2J\ufffd"
