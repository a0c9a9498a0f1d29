"""What our chart makes of HAMi's values. Helm itself renders them, so the chart's rules are not repeated here."""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hami_cli.manifests import Json, parse_manifests
from hami_cli.preflight.findings import Effect, Finding
from hami_sdk.config.reader import load_document, parse_device_config
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import AdmissionSettings, parse_settings, read_config_file
from hami_sdk.vendors.registry import Vendors

_NEW_DEFAULTS = {  # HAMi's default, and what ours does instead
    "scheduler.overwriteEnv": ("false", "a container that asks for no card sees none"),
    "scheduler.admissionWebhook.failurePolicy": ("Ignore", "device pods are refused while the webhook is down"),
    "scheduler.admissionWebhook.reinvocationPolicy": ("Never", "containers that other webhooks add are checked too"),
    "scheduler.service.type": ("NodePort", "the scheduler's metrics have no node port"),
    "devicePlugin.service.type": ("NodePort", "the nodes' metrics have no node port"),
    "scheduler.kubeScheduler.image.registry": (
        "registry.cn-hangzhou.aliyuncs.com (with the repository google_containers/kube-scheduler)",
        "kube-scheduler is pulled from registry.k8s.io",
    ),
}
_EXTRA_ARGS = {
    "scheduler.extender.extraArgs": ("scheduler_filter", "--node-lock-"),  # the chart hands those to the binder
    "devicePlugin.extraArgs": ("device_plugin_nvidia",),
    "devicePlugin.monitor.extraArgs": ("node_agent",),
}
_UNKNOWN_KEYS = re.compile(r"additional properties (.*) not allowed")


class Refusal(ConfigError):
    """Helm would not render the values."""


class Chart(NamedTuple):
    """Our umbrella chart, and the release that Helm renders it for."""

    folder: str
    release: str
    namespace: str

    def render(self, values: Json) -> list[Json]:
        command = ["helm", "template", f"--namespace={self.namespace}", "--kube-version=1.34.0", "--values=-", "--"]
        try:
            done = subprocess.run(
                [*command, self.release, str(Path(self.folder).absolute())],
                input=yaml.safe_dump(values).encode(),
                capture_output=True,
            )
        except OSError as error:
            raise ConfigError(f"cannot run helm, which must be on the PATH: {error.strerror}") from error
        if done.returncode:
            raise Refusal(done.stderr.decode(errors="replace").partition("\n\nUse --debug")[0].removeprefix("Error: "))
        return [manifest.content for manifest in parse_manifests(done.stdout, "helm template")]


class Release:
    """As it would run, less the values that are refused. `findings` says which those are, and which defaults change."""

    def __init__(self, chart: Chart, files: Sequence[str]) -> None:
        self.namespace = chart.namespace
        self.values = reduce(_merge, map(_read_values, files), Json())
        self.findings = [*self._drop_hami_only(chart), *self._unknown_flags(), *self._new_defaults()]
        self.objects = self._render(chart)
        try:
            config = self._device_config()
        except ConfigError as error:
            self._refuse("device-config.content", str(error), "Correct it: no service would start.")
            _take(self.values, "device-config.content")
            self.objects = self._render(chart)
            config = self._device_config()
        settings = self._admission_settings()
        self.config, self.rules = config, settings.admission_config
        self.vendors = Vendors(config, ascend=settings.enable_ascend, iluvatar=settings.enable_iluvatar)

    def value(self, path: str) -> Any:
        """As the operator gave it, or None."""
        return _holder(self.values, path).get(path.rpartition(".")[2])

    def of_kind(self, kind: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] == kind]

    def _refuse(self, path: str, problem: str, remedy: str) -> None:
        self.findings.append(Finding(Effect.REFUSED, f"value {path}".strip(), problem, remedy))

    def _drop_hami_only(self, chart: Chart) -> Iterator[Finding]:
        """The chart stops at the first of these."""
        if not (listing := Path(chart.folder, "files/hami-only.yaml")).is_file():
            raise ConfigError(f"{chart.folder} is not our chart: give --chart the folder deploy/charts/hami")
        for group in yaml.safe_load(listing.read_bytes()):
            for path, default in group["defaults"].items():
                given = _take(self.values, path)
                if isinstance(given, dict) and isinstance(default, dict):
                    given = default | given
                if given not in (None, default):
                    yield Finding(
                        Effect.REFUSED, f"value {path}", "It is not supported.", f"Remove it: {group['reason']}."
                    )

    def _unknown_flags(self) -> Iterator[Finding]:
        for path, (service, *elsewhere) in _EXTRA_ARGS.items():
            given = self.value(path)
            words = map(str, given if isinstance(given, list) else ())
            flags = {word.partition("=")[0] for word in words if word.startswith("--")} - {"--debug", "--v"}
            if flags:
                asking = [sys.executable, "-m", f"hami_{service}.main", "--help"]
                usage = subprocess.run(asking, capture_output=True, text=True, check=True).stdout
                known = re.findall(r"\[(--[\w-]+)", usage.replace("_", "-"))
                for flag in sorted(flags):
                    if flag.replace("_", "-") not in known and not flag.startswith(tuple(elsewhere)):
                        problem = f"The {service.replace('_', '-')} has no flag {flag}, and would not start."
                        yield Finding(Effect.REFUSED, f"value {path}", problem, "Remove it, or set its value instead.")

    def _new_defaults(self) -> Iterator[Finding]:
        for path, (before, now) in _NEW_DEFAULTS.items():
            if self.value(path) is None:
                remedy = f"Set it to {before} to keep HAMi's."
                yield Finding(Effect.CHANGED, f"value {path}", f"Its default differs: {now}.", remedy)

    def _render(self, chart: Chart) -> list[Json]:
        try:
            return chart.render(self.values)
        except Refusal as refusal:
            complaints = re.findall(r"^- at '/?([^']*)': (.*)$", str(refusal), re.MULTILINE)
            if [path for place, what in complaints for path in self._drop_invalid(place.replace("/", "."), what)]:
                return self._render(chart)
            if not self.values:
                raise
            self._refuse("", " ".join(str(refusal).split()), "Correct it and run again: the defaults were used below.")
            self.values = {}
            return self._render(chart)

    def _drop_invalid(self, place: str, complaint: str) -> Iterator[str]:
        unknown = _UNKNOWN_KEYS.fullmatch(complaint)
        for path in (
            [f"{place}.{key}".lstrip(".") for key in re.findall("'([^']*)'", unknown[1])] if unknown else [place]
        ):
            if _take(self.values, path) is not None:
                if unknown:
                    self._refuse(path, "The chart has no such value.", "Remove it, or correct its spelling.")
                else:
                    self._refuse(path, f"It is invalid: {complaint}.", "Correct it.")
                yield path

    def _device_config(self) -> DeviceConfig:
        texts = (each["data"].get("device-config.yaml") for each in self.of_kind("ConfigMap"))
        return parse_device_config(next(filter(None, texts)).encode())

    def _admission_settings(self) -> AdmissionSettings:
        containers = (each["spec"]["template"]["spec"]["containers"][0] for each in self.of_kind("Deployment"))
        arguments = [
            flag for each in containers if each["name"] in ("scheduler-filter", "webhook") for flag in each["args"]
        ]
        shared = [f"--{name.replace('_', '-')}=" for name in AdmissionSettings.model_fields]
        return parse_settings(AdmissionSettings, "helm", [flag for flag in arguments if flag.startswith(tuple(shared))])


def _read_values(file: str) -> Json:
    values = load_document(read_config_file(file), file) or {}
    if not isinstance(values, dict) or "kind" in values:
        raise ConfigError(f"{file}: it is not a values file; give a dump with --filename")
    return values


def _merge(base: Json, over: Json) -> Json:
    both = (key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict))
    return base | over | {key: _merge(base[key], over[key]) for key in both}


def _holder(values: Json, path: str) -> Json:
    for key in path.split(".")[:-1]:
        values = inner if isinstance(inner := values.get(key), dict) else {}
    return values


def _take(values: Json, path: str) -> Any:
    return _holder(values, path).pop(path.rpartition(".")[2], None)
