"""Each service's executable runs, and holds nothing that is not its own. Pants builds them for this test."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from hami_cli.serve import SERVICES

# Libraries that must be in only these services' executables, or in none.
ONLY_FOR = {
    "nvidia_ml_py": {"device-plugin-nvidia"},
    "kubernetes": {"scheduler-filter", "binder", "node-agent", "certifier", "webhook"},
    "py_rattler": set(),
    "typer": set(),
    "pytest": set(),
}


@pytest.mark.skipif(not Path("hami-binder.pex").exists(), reason="only `./pants test` builds the executables")
@pytest.mark.parametrize("service", SERVICES)
def test_an_executable_runs_and_holds_only_what_it_needs(service, tmp_path):
    executable = f"hami-{service}.pex"
    entries = [name.split("/") for name in zipfile.ZipFile(executable).namelist()]
    assert {path[0] for path in entries if path[0].startswith("hami_")} == {
        "hami_sdk",
        f"hami_{service.replace('-', '_')}",
    }
    libraries = {path[1].partition("-")[0] for path in entries if path[0] == ".deps"}
    assert libraries & set(ONLY_FOR) == {library for library, users in ONLY_FOR.items() if service in users}

    shown = subprocess.check_output(
        [sys.executable, executable, "--help"], env={"PEX_ROOT": str(tmp_path.parent)}, text=True
    )
    assert "--http_bind" in shown
