import shutil
from pathlib import Path

import pytest


@pytest.fixture
def checkout(tmp_path):
    """A copy of what the images and charts are made from, which a test may change."""
    copy = tmp_path / "checkout"
    for folder in ("deploy", "libs/hami_sdk/src", "tools/cli/src", *Path().glob("services/*/src")):
        shutil.copytree(folder, copy / folder, symlinks=True)
    shutil.copy("requirements.lock", copy)
    return copy
