"""The workflow that publishes a version, and the scripts that it runs besides `push`."""

import os
from pathlib import Path

import pytest
import yaml

from hami_cli.serve import SERVICES
from hami_lab.binaries import fetch_binaries
from hami_lab.cache import cached, install_from_conda
from hami_lab.errors import LabError
from hami_lab.process import run
from hami_sdk import VERSION
from tests.deploy.charts import CHARTS

ACTIONLINT = "1.7.12"
WORKFLOW = Path(".github/workflows/release.yaml")


@pytest.fixture
async def linters():
    async def install(prefix):
        await install_from_conda(prefix, f"actionlint =={ACTIONLINT}", "shellcheck")

    return await cached(f"actionlint-{ACTIONLINT}", install) / "bin"


async def test_actionlint_accepts_the_workflow(linters):
    assert await run(linters / "actionlint", f"-shellcheck={linters / 'shellcheck'}", WORKFLOW) == ""


async def test_shellcheck_accepts_the_scripts(linters):
    scripts = [path for path in Path("deploy/images").iterdir() if path.is_file() and os.access(path, os.X_OK)]

    assert await run(linters / "shellcheck", *scripts) == ""


def test_the_workflow_may_only_read_the_code_and_write_packages():
    workflow = yaml.safe_load(WORKFLOW.read_text())

    assert workflow["permissions"] == {}
    assert {name: job["permissions"] for name, job in workflow["jobs"].items()} == {
        "upgrade": {"contents": "read"},
        "publish": {"contents": "read", "packages": "write"},
    }


async def test_only_the_tag_of_the_charts_version_is_accepted():
    await run("deploy/images/check-tag", f"v{VERSION}")

    for tag in VERSION, f"v{VERSION}-rc.1", "v99.0.0":
        with pytest.raises(LabError, match=f"the tag is {tag}, but"):
            await run("deploy/images/check-tag", tag)


@pytest.mark.parametrize("field", ["version", "appVersion"])
async def test_one_chart_of_another_version_stops_a_release(checkout, field):
    chart = checkout / CHARTS / "hami-webhook/Chart.yaml"
    chart.write_text(chart.read_text().replace(f"\n{field}: {VERSION}", f"\n{field}: 0.0.1"))

    with pytest.raises(LabError, match=f"hami-webhook/Chart.yaml has {field} 0.0.1"):
        await run(checkout / "deploy/images/check-tag", f"v{VERSION}")


async def test_every_pushed_chart_names_the_pushed_images(registry, tmp_path):
    namespace = f"{registry.address}/owner/repository"
    environment = {"PATH": f"{await fetch_binaries()}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    images = {f"hami-{service}": f"{namespace}/hami/{service}:{VERSION}" for service in SERVICES}

    await run("deploy/images/push-charts", namespace, "--plain-http", env=environment)

    assert await registry.repositories() == {f"owner/repository/charts/{path.name}" for path in Path(CHARTS).iterdir()}
    for chart, image in (images | {"hami": images["hami-webhook"]}).items():
        source = (f"oci://{namespace}/charts/{chart}", f"--version={VERSION}", "--plain-http")
        rendered = await run("helm", "template", *source, env=environment)
        assert f'image: "{image}"' in rendered
        assert "localhost/hami" not in rendered
