"""Prometheus' `promtool`, unpacked from the distribution's package into the user's cache. conda-forge has no build."""

import shutil
from pathlib import Path

from hami_lab.cache import cached, run_installer

# Newer releases of Debian and Ubuntu have a package of its own for it, and older ones put it beside the server.
_PACKAGES = "?or(?exact-name(promtool),?exact-name(prometheus))"


def why_no_promtool() -> str | None:
    return None if shutil.which("apt-get") else "promtool comes from a Debian package, which needs apt-get"


async def fetch_promtool() -> Path:
    return await cached("promtool", _install) / "promtool"


async def _install(folder: Path) -> None:
    """It needs no root and installs nothing, because apt keeps its lists in our folder."""
    work = folder / "work"
    (work / "lists/partial").mkdir(parents=True)
    apt = ("env", f"--chdir={work}", "apt-get", "-qq", f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}")
    await run_installer("read the package lists", *apt, "update")
    await run_installer("download promtool", *apt, "download", _PACKAGES)
    for package in work.glob("*.deb"):
        await run_installer(f"unpack {package.name}", "dpkg", "--extract", package, work)
    (work / "usr/bin/promtool").rename(folder / "promtool")
    shutil.rmtree(work)
