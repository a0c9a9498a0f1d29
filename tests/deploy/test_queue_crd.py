"""Helm installs the Queue CRD, and never takes users' Queues away. No pod of the release runs here."""

import pytest

from hami_lab.queues import QUEUES, queue
from tests.deploy.charts import CHARTS

pytestmark = pytest.mark.asyncio(loop_scope="module")
CRD = "crd/queues.scheduling.hami.io"


async def test_an_upgrade_installs_it_and_queues_outlive_the_release(cluster):
    async def install(release, *flags):
        # An APIService with no pod behind it would slow every later call of Helm's.
        where = ["--namespace=hami-system", "--create-namespace", "--set=insight.enabled=false"]
        await cluster.helm("upgrade", "--install", release, f"{CHARTS}/hami", *where, *flags)

    await install("hami", "--set=separateReleases={scheduler-filter}")
    assert await cluster.kubectl("get", CRD, "--ignore-not-found") == ""
    await install("hami", "--reset-values")
    await cluster.kubectl("wait", "--for=condition=Established", CRD)
    await cluster.create(queue("research"))

    for earlier, later in ("hami", "hami"), ("hami", "renamed"):
        await cluster.helm("uninstall", earlier, "--namespace=hami-system")
        await install(later)
        assert [each["metadata"]["name"] for each in (await cluster.read(QUEUES))["items"]] == ["research"]
