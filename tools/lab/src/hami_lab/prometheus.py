"""A real Prometheus on loopback, from conda-forge."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import aiohttp

from hami_lab.cache import cached, install_from_conda
from hami_lab.errors import LabError
from hami_lab.process import Process, run
from hami_lab.promtool import fetch_promtool
from hami_lab.workspace import Workspace

_VERSION = "2.34.0"


async def fetch_prometheus() -> Path:
    async def install(prefix: Path) -> None:
        await install_from_conda(prefix, f"prometheus =={_VERSION}")

    return await cached(f"prometheus-{_VERSION}", install) / "bin/prometheus"


class Prometheus:
    """A running Prometheus. It ends with its lab."""

    def __init__(self, process: Process, url: str) -> None:
        self.process, self.url = process, url

    async def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """Returns the labels and the value of each series in the answer."""
        async with aiohttp.request("POST", f"{self.url}/api/v1/query", data={"query": expression}) as response:
            answer = await response.json()
        if answer["status"] != "success":
            raise LabError(f"Prometheus refused `{expression}`: {answer['error']}")
        return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]

    async def is_ready(self) -> bool:
        try:
            async with aiohttp.request("GET", f"{self.url}/-/ready") as response:
                return response.ok
        except aiohttp.ClientConnectionError:
            return False


async def start_prometheus(
    lab: Workspace,
    targets: Mapping[str, Sequence[str]] = {},
    *,
    rule_files: Sequence[Path] = (),
    scrape_configs: Sequence[Mapping[str, Any]] = (),
    interval: str = "1s",
    history: str = "",
    name: str = "prometheus",
) -> Prometheus:
    """Returns once it answers queries. It finds its targets about 5 s later.

    `targets` has the `HOST:PORT` addresses of each job, and `scrape_configs` has further jobs in Prometheus' own form.
    `history` is OpenMetrics text with timestamps, which it starts with as if it had scraped that. It needs promtool.
    """
    program, address, storage = await fetch_prometheus(), lab.address(), lab.folder / f"{name}-data"
    if history:
        source = lab.write(f"{name}-history.txt", history)
        backfill = ("tsdb", "create-blocks-from", "--max-block-duration=2000h", "openmetrics")
        await run(await fetch_promtool(), *backfill, source, storage)
    jobs = [{"job_name": job, "static_configs": [{"targets": list(addresses)}]} for job, addresses in targets.items()]
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(file) for file in rule_files],
        "scrape_configs": [*jobs, *scrape_configs],
    }
    flags = [
        f"--config.file={lab.write(f'{name}.yaml', config)}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={storage}",
        "--storage.tsdb.retention.time=10y",
    ]
    prometheus = Prometheus(await lab.start(name, [program, *flags]), f"http://{address}")
    await lab.until("Prometheus to be ready", prometheus.is_ready)
    return prometheus
