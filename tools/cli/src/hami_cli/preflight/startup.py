"""Whether each service would start. Its own program reads the flags, variables and files that the chart gives it."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from hami_cli.manifests.files import Json, Manifest
from hami_cli.manifests.templates import entries, section
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.release import Release
from hami_cli.serve import SERVICES

# For each service, the value that adds flags. The chart hands the scheduler's lock flags to the binder.
_EXTRA_ARGS = {
    "scheduler-filter": ["scheduler.extender.extraArgs"],
    "binder": ["binder.extraArgs", "scheduler.extender.extraArgs"],
    "webhook": ["webhook.extraArgs"],
    "node-agent": ["devicePlugin.monitor.extraArgs"],
    "device-plugin-nvidia": ["devicePlugin.extraArgs"],
    **{f"device-plugin-{vendor}": [f"devices.{vendor}.extraArgs"] for vendor in ("ascend", "amd", "hygon")},
}
_VALUE_OF_FILE = {
    "config.json": "devicePlugin.nodeConfiguration.config",
    "cards.yaml": "devicePlugin.simulatedCards",
    "nodes.yaml": "devices.ascend.nodeConfig",
}
# These steer the interpreter and not the service, so they are taken from this machine and never from the values.
_FOR_THE_INTERPRETER = re.compile("(PYTHON|LD_).*|PATH|HOME")


class _Start(NamedTuple):
    """All that a service's container is given."""

    service: str
    args: list[str]
    env: dict[str, str]
    files: dict[str, str]  # The key is the path in the container.
    missing: list[str]  # These ConfigMaps are mounted, and are not among the objects.


def check_startup(objects: Sequence[Manifest], release: Release) -> Iterator[Finding]:
    """A service that gets just what the chart's defaults give it is known to start, and is not run."""
    live = [each.content for each in objects if each.kind == "ConfigMap" and each.namespace in ("", release.namespace)]
    by_default = list(_starts(release.default_objects, []))
    starts = [start for start in _starts(release.objects, live) if start not in by_default]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for findings in pool.map(partial(_check, release), starts):
            yield from findings


def _starts(rendered: Sequence[Json], live: Sequence[Json]) -> Iterator[_Start]:
    config_maps = (each for each in (*live, *rendered) if each["kind"] == "ConfigMap")
    data = {str(section(each, "metadata").get("name")): section(each, "data") for each in config_maps}
    for pod in (section(each, "spec", "template", "spec") for each in rendered):
        mounted = {each["name"]: each["configMap"]["name"] for each in entries(pod, "volumes") if "configMap" in each}
        for container in (each for each in entries(pod, "containers") if each["name"] in SERVICES):
            folders = {m["mountPath"]: mounted[m["name"]] for m in container["volumeMounts"] if m["name"] in mounted}
            yield _Start(
                container["name"],
                container["args"],
                {each["name"]: str(each["value"]) for each in container["env"] if "value" in each},
                {f"{at}/{key}": str(text) for at, name in folders.items() for key, text in data.get(name, {}).items()},
                [name for name in folders.values() if name not in data],
            )


def _check(release: Release, start: _Start) -> list[Finding]:
    findings = []
    for name in start.missing:
        problem = f"The {start.service} reads it at start, and it was not found."
        findings.append(Finding(Effect.NOT_CHECKED, f"ConfigMap {name}", problem, "Create it, or give it with -f."))
        start = start._replace(files={"/config/config.json": "{}"} | start.files)
    error = _validate(start)
    if unknown := re.fullmatch("error: unrecognized arguments: (.*)", error):
        words = unknown[1].split()
        for flag in [word.partition("=")[0] for word in words if word.startswith("-")] or words:
            problem = f"The {start.service} has no flag {flag}, and would not start."
            subject = _subject(release, start.service, flag)
            findings.append(Finding(Effect.REFUSED, subject, problem, "Remove it, or set its value instead."))
        error = _validate(start._replace(args=[arg for arg in start.args if not set(arg.split()) <= set(words)]))
    if error:
        problem = f"The {start.service} would not start: {error.removeprefix('error: ').rstrip('.')}."
        findings.append(Finding(Effect.REFUSED, _subject(release, start.service, error), problem, "Correct it."))
    return findings


def _validate(start: _Start) -> str:
    """Returns the service's complaint, or ""."""
    with TemporaryDirectory() as root:
        for path, text in start.files.items():
            file = Path(root + path)
            # A dump's keys have not been through the API server, and could lead out of the folder.
            if file.resolve().is_relative_to(Path(root).resolve()):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, "utf-8")

        def localized(text: str) -> str:
            before, equals, value = text.rpartition("=")
            return f"{before}{equals}{root}{value}" if value in start.files else text

        env = {name: localized(value) for name, value in start.env.items() if not _FOR_THE_INTERPRETER.fullmatch(name)}
        env |= {name: value for name, value in os.environ.items() if _FOR_THE_INTERPRETER.fullmatch(name)}
        program = [sys.executable, "-m", f"hami_{start.service.replace('-', '_')}.main", "validate"]
        done = subprocess.run([*program, *map(localized, start.args)], env=env, capture_output=True, text=True)
    if not done.returncode:
        return ""
    last_line = done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}"
    return last_line.removeprefix(f"hami-{start.service}: ").replace(root, "")


def _subject(release: Release, service: str, error: str) -> str:
    """Names the value that the error comes from, where that can be told."""
    for file, path in _VALUE_OF_FILE.items():
        if f"/{file}" in error or (file == "config.json" and "operatingmode" in error):
            external = file == "config.json" and release.external_node_config
            return f"ConfigMap {external}" if external else release.subject(path)
    for path in _EXTRA_ARGS.get(service, ()):
        if any(str(word).partition("=")[0] in error for word in release.value(path) or ()):
            return release.subject(path)
    return f"Service {service}"
