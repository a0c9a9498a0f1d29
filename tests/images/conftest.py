import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from hami_lab.builder.buildah import why_no_builder
from hami_lab.builder.builder import open_builder
from hami_lab.workspace import Workspace
from tests.images.registry import start_registry


@pytest.fixture
async def builder():
    if why_not := why_no_builder():
        pytest.skip(why_not)
    async with open_builder() as builder:
        yield builder


@pytest.fixture
def checkout(tmp_path):
    """A copy of what the images and charts are made from, which a test may change."""
    copy = tmp_path / "checkout"
    for folder in ("deploy", "libs/hami_sdk/src", "tools/cli/src", *Path().glob("services/*/src")):
        shutil.copytree(folder, copy / folder, symlinks=True)
    shutil.copy("requirements.lock", copy)
    return copy


@pytest.fixture
async def registry():
    if not shutil.which("docker-registry"):
        pytest.skip("this needs Debian's docker-registry")
    async with AsyncExitStack() as resources:
        yield await start_registry(Workspace(resources))
