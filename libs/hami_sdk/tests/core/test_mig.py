import json

import pytest

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from tests.support.builders import A100_MIG, gpu, nvidia_node, quota
from tests.support.fake_cluster import FakeCluster

RECORD = "hami.io/vgpu-mig-allocations"


def mig_cluster(**more):
    return FakeCluster(nvidia_node(**A100_MIG), **more)


def instances(bound):
    entries = json.loads(bound.metadata.annotations[RECORD])
    return [(entry["containerIndex"], entry["profile"], entry["placement"]["start"]) for entry in entries]


def test_one_card_gives_several_instances_each_at_its_profiles_end():
    bound = mig_cluster().run(gpu(2, 8000), gpu(1, 3000))
    assert instances(bound) == [(0, "2g.10gb", 0), (0, "2g.10gb", 2), (1, "1g.5gb", 6)]
    assert bound.metadata.annotations["hami.io/vgpu-devices-allocated"] == (
        "n1-0,NVIDIA,9856,29:n1-0,NVIDIA,9856,29:;n1-0,NVIDIA,4864,15:;"
    )


@pytest.mark.parametrize(
    ("limits", "profile"), [(gpu(), "7g.40gb"), (gpu(1, 100, 40), "3g.20gb"), (gpu(percent=20), "2g.10gb")]
)
def test_the_profile_covers_both_memory_and_cores(limits, profile):
    assert instances(mig_cluster().run(limits))[0][1] == profile


def test_a_card_with_memory_left_but_no_free_placement_is_refused_until_one_frees():
    cluster = mig_cluster()
    small = [cluster.run(gpu(1, 100)) for _ in range(4)]
    assert cluster.why(gpu(1, 15000)) == "1/1 CardMigTopologyInfeasible"
    cluster.end(small[-1])
    assert instances(cluster.run(gpu(1, 15000))) == [(0, "3g.20gb", 0)]


def test_quota_counts_the_profile_and_not_the_request():
    assert mig_cluster(quotas=[quota({"nvidia.com/gpumem": 4000})]).why(gpu(1, 3000)) == "1/1 ResourceQuotaNotFit"


def test_init_and_app_containers_share_one_instance_or_get_disjoint_ones():
    assert instances(mig_cluster().run(gpu(), init=[gpu()])) == [(0, "7g.40gb", 0), (1, "7g.40gb", 0)]
    assert instances(mig_cluster().run(gpu(1, 15000), init=[gpu(1, 100)])) == [(0, "1g.5gb", 6), (1, "3g.20gb", 0)]


def test_a_card_whose_tenants_come_from_another_mode_takes_no_more():
    now_mig = mig_cluster()
    now_mig.hold("n1-0", 100)
    no_longer_mig = FakeCluster(nvidia_node())
    no_longer_mig.observe(mig_cluster().run(gpu(1, 100)))
    assert now_mig.why(gpu(1, 100)) == no_longer_mig.why(gpu(1, 100)) == "1/1 CardNotHealth"


def preferring(profiles):
    return {"annotations": {"nvidia.com/mig-profile-preference": profiles}}


def test_preferred_profiles_are_tried_in_order_and_then_the_smallest():
    cluster = mig_cluster()
    got = [instances(cluster.run(gpu(1, 100), **preferring("3g, 2g.10gb")))[0][1] for _ in range(2)]
    assert got == ["3g.20gb", "3g.20gb"]
    cluster = mig_cluster()
    cluster.run(gpu(3, 8000))
    assert instances(cluster.run(gpu(1, 100), **preferring("3g, 2g.10gb")))[0][1] == "1g.5gb"


def test_a_preferred_profile_that_is_too_small_is_passed_over():
    assert instances(mig_cluster().run(gpu(1, 8000), **preferring("1g,3g")))[0][1] == "3g.20gb"


@pytest.mark.parametrize("profiles", ["5g", "3g,big", " , "])
def test_a_preference_that_no_allowed_profile_can_meet_is_invalid(profiles):
    with pytest.raises(ErrInvalidDeviceRequest, match="no profile in migProfileAllowlist"):
        mig_cluster().run(gpu(1, 100), **preferring(profiles))
