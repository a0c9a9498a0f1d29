"""Every service's image, built from deploy/images/Dockerfile and run."""

import importlib.metadata
import json
import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement  # pants: no-infer-dep (pytest requires it)

from hami_cli.serve import SERVICES
from hami_lab.builder.builder import Builder
from tests.images.imports import canonical, foreign_modules, imported_libraries

pytestmark = pytest.mark.timeout(1200)  # A test may have to build the images, or wait for another build.
LOCKED = dict(re.findall(r"^([\w.-]+)==(\S+)", Path("requirements.lock").read_text(), re.MULTILINE))
# This runs in the image. It imports the modules that its arguments name, and then describes what the image holds.
SURVEY = """
import importlib, importlib.metadata, json, os, sys
for module in sys.argv[1:]:
    importlib.import_module(module)
print(json.dumps({
    "libraries": {each.name: each.version for each in importlib.metadata.distributions(path=["/libs"])},
    "packages": [name for name in os.listdir("/app") if name.startswith("hami_")],
    "has_amd_names": os.path.exists("/usr/share/libdrm/amdgpu.ids"),
    "user": os.getuid(),
}))
"""


def with_requirements(libraries):
    """Returns the libraries, and all that they require in turn."""
    waiting, seen = [(name, "") for name in libraries], set()
    while waiting:
        name, extra = waiting.pop()
        if (name, extra) in seen:
            continue
        seen.add((name, extra))
        for requirement in map(Requirement, importlib.metadata.requires(name) or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                waiting += [(canonical(requirement.name), each) for each in ("", *requirement.extras)]
    return {name for name, _ in seen}


async def layers(builder, service):
    return [layer["digest"] for layer in builder.layout.manifest(await builder.build(service))["layers"]]


@pytest.mark.parametrize("service", SERVICES)
async def test_an_image_runs_its_service(builder, service):
    shown = await builder.run(service, "--help")

    assert f"hami-{service}" in shown
    assert "--http_bind" in shown


@pytest.mark.parametrize("service", SERVICES)
async def test_an_image_holds_what_its_service_imports_and_nothing_else(builder, service):
    found = json.loads(await builder.run(service, "-c", SURVEY, *foreign_modules(service), entrypoint="python"))

    versions = {canonical(name): version for name, version in found["libraries"].items()}
    assert versions == {name: LOCKED[name] for name in with_requirements(imported_libraries(service))}
    command = {"hami_cli"} if service == "node-agent" else set()
    assert set(found["packages"]) == {"hami_sdk", f"hami_{service.replace('-', '_')}", *command}
    assert found["has_amd_names"] == (service == "device-plugin-amd")
    assert found["user"] == 65532


async def test_hami_doctor_works_in_the_node_agents_image(builder):
    printed = await builder.run("node-agent", "-c", "hami doctor --json --root /tmp; echo $?", entrypoint="sh")

    report, status = printed.rsplit("\n", 1)
    assert (json.loads(report)["healthy"], status) == (False, "1")  # That folder has no kubelet and no cards.


async def test_all_images_share_the_common_libraries_and_those_with_the_engine_share_numpy(builder):
    of = {service: await layers(builder, service) for service in SERVICES}

    # The layers are the base, its bytecode, the common libraries and NumPy, in that order.
    assert len({tuple(digests[:3]) for digests in of.values()}) == 1
    assert of["node-agent"][3] == of["scheduler-filter"][3] != of["webhook"][3]


async def test_a_changed_source_file_replaces_only_the_last_layer(builder, checkout):
    before = await layers(builder, "binder")
    with (checkout / "services/binder/src/hami_binder/__init__.py").open("a") as file:
        file.write("print('changed')\n")

    changed = Builder(builder.buildah, checkout)

    assert (await changed.run("binder", "--help")).startswith("changed\n")
    assert (await layers(changed, "binder"))[:-1] == before[:-1]
    assert await changed.build("webhook") == await builder.build("webhook")
