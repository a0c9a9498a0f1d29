"""deploy/images/push, with real Podman and a real registry."""

import io
import os
import platform
import shutil
import tarfile

import pytest

from hami_lab.builder.buildah import ISOLATED
from hami_lab.cache import cached, install_from_conda
from hami_lab.errors import LabError
from hami_lab.process import run
from hami_sdk import VERSION

PODMAN = "5.8.2"
PUSH = "deploy/images/push"
# An ELF file names its processor in the byte at this offset.
ELF_MACHINE_OFFSET, ELF_MACHINES = 18, {62: "amd64", 183: "arm64"}
FOREIGN = "arm64" if platform.machine() == "x86_64" else "amd64"


@pytest.fixture
async def podman_environment(builder, tmp_path):
    """Podman shares the lab's store, so that it finds most layers there."""
    prefix = await cached(f"podman-{PODMAN}", lambda folder: install_from_conda(folder, f"podman =={PODMAN}"))
    config = tmp_path / ".config/containers"
    config.mkdir(parents=True)
    shutil.copy(builder.buildah.policy, config)
    return builder.buildah.environment | {
        "BUILDAH_ISOLATION": "oci",  # With chroot, this build of Podman cannot find its own shared libraries.
        "ENGINE": "podman",
        "HOME": str(tmp_path),
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
    }


async def push_base(builder, registry, environment):
    """The base for the other processor holds no program, so the build fails if it tries to run one there."""
    empty = await builder.buildah.run("from", "scratch")
    await builder.buildah.run("config", f"--arch={FOREIGN}", empty)
    foreign = await builder.buildah.run("commit", "--rm", empty)
    name, images = f"{registry.address}/python:latest", (await builder.base(), foreign)
    script = 'podman manifest create "$@" && podman manifest push --all --rm --tls-verify=false "$1" "docker://$1"'
    await run(*ISOLATED, "sh", "-c", script, "sh", name, *(f"containers-storage:{i}" for i in images), env=environment)
    return name


async def processors_of_libraries(registry, repository, manifest):
    found = set()
    for layer in manifest["layers"]:
        with tarfile.open(fileobj=io.BytesIO(await registry.get(f"{repository}/blobs/{layer['digest']}"))) as files:
            for file in files:
                if file.isfile() and file.name.startswith("libs/") and file.name.endswith(".so"):
                    found.add(ELF_MACHINES[files.extractfile(file).read(ELF_MACHINE_OFFSET + 1)[-1]])
    return found


@pytest.mark.timeout(1200)
async def test_podman_pushes_both_platforms_without_emulation(builder, registry, podman_environment, checkout):
    for folder in (checkout / "services").iterdir():  # Each further service would take as long, and show no more.
        if folder.name != "device_plugin_amd":
            shutil.rmtree(folder)
    base = await push_base(builder, registry, podman_environment)
    command = [
        *ISOLATED,
        checkout / PUSH,
        registry.address,
        "--tls-verify=false",
        "--build-arg",
        f"PYTHON_IMAGE={base}",
    ]
    repository = "hami/device-plugin-amd"

    await run(*command, env=podman_environment)
    await run(*command, env=podman_environment | {"TAG": "trial", "PLATFORMS": f"linux/{FOREIGN}"})

    assert await registry.repositories() == {"python", repository}
    for tag, architectures in (VERSION, ["amd64", "arm64"]), ("trial", [FOREIGN]):
        images = (await registry.read(f"{repository}/manifests/{tag}"))["manifests"]
        assert sorted(image["platform"]["architecture"] for image in images) == architectures
        for image in images:
            manifest = await registry.read(f"{repository}/manifests/{image['digest']}")
            assert await processors_of_libraries(registry, repository, manifest) == {image["platform"]["architecture"]}


async def test_an_unknown_engine_is_refused():
    with pytest.raises(LabError, match="ENGINE must be docker or podman, not kaniko"):
        await run(PUSH, "registry.invalid", env={"ENGINE": "kaniko"})
