"""What our chart makes of HAMi's values. Helm itself renders them, so the chart's rules are not repeated here."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hami_cli.manifests.files import Json, parse_manifests
from hami_cli.manifests.templates import section
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.values import bring_up_to_date, find_subchart, get, read_values, take, values_of_subchart
from hami_sdk.config.reader import parse_device_config
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import AdmissionSettings, parse_settings
from hami_sdk.vendors.registry import Vendors

_NEW_DEFAULTS = {  # HAMi's default, and what ours does instead
    "scheduler.overwriteEnv": ("false", "a container that asks for no card sees none"),
    "scheduler.admissionWebhook.failurePolicy": ("Ignore", "device pods are refused while the webhook is down"),
    "scheduler.admissionWebhook.reinvocationPolicy": ("Never", "containers that other webhooks add are checked too"),
    "scheduler.service.type": ("NodePort (before v2.11)", "the scheduler's metrics have no node port"),
    "devicePlugin.service.type": ("NodePort", "the nodes' metrics have no node port"),
    "scheduler.kubeScheduler.image.registry": (
        "registry.cn-hangzhou.aliyuncs.com (before v2.11, with the repository google_containers/kube-scheduler)",
        "kube-scheduler is pulled from registry.k8s.io",
    ),
}
# Helm lists what the schema refuses as a tree, in which a branch says only this.
_BRANCH = re.compile(r"validation failed|'\w+' failed.*")
_UNKNOWN_KEYS = re.compile(r"additional properties (.*) not allowed")


class Refusal(ConfigError):
    """Helm would not render the values."""


class Chart(NamedTuple):
    """Our umbrella chart, and the release that Helm renders it for."""

    folder: str
    release: str
    namespace: str

    def read(self, name: str) -> Any:
        if not Path(self.folder, "files/hami-only.yaml").is_file():
            raise ConfigError(f"{self.folder} is not our chart: give --chart the folder deploy/charts/hami")
        return yaml.load(Path(self.folder, name).read_bytes(), yaml.CSafeLoader)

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
        return [manifest.content for manifest in parse_manifests(done.stdout, "helm template", [])]


class Release:
    """As it would run, less the values that are refused. `findings` says which those are, and which defaults change."""

    def __init__(self, chart: Chart, files: Sequence[str], subchart: str = "") -> None:
        self.namespace, self._schema = chart.namespace, chart.read("values.schema.json")
        self.values = read_values(files)
        self.subchart = subchart or find_subchart(self.values, self._schema["properties"])
        if self.subchart:
            self.values = values_of_subchart(self.values, self.subchart)
        found = [*bring_up_to_date(self.values), *self._drop_hami_only(chart), *self._new_defaults()]
        self.findings = [each._replace(subject=self.subject(each.subject.removeprefix("value "))) for each in found]
        self.objects, self.default_objects = self._render(chart), chart.render({})
        try:
            self._read_settings()
        except ConfigError as error:
            if take(self.values, "device-config.content") is None:
                raise
            self._refuse("device-config.content", str(error), "Correct it: no service would start.")
            self.objects = self._render(chart)
            self._read_settings()

    def _read_settings(self) -> None:
        settings = self._admission_settings()
        self.config, self.rules = self._device_config(), settings.admission_config
        self.vendors = Vendors(self.config, ascend=settings.enable_ascend, iluvatar=settings.enable_iluvatar)

    def value(self, path: str) -> Any:
        """As the operator gave it, or None."""
        return get(self.values, path)

    def subject(self, path: str) -> str:
        """Names a value as the operator's file has it."""
        return f"value {'.'.join(filter(None, [self.subchart, path]))}".strip()

    @property
    def external_node_config(self) -> str:
        return str(self.value("devicePlugin.nodeConfiguration.externalConfigName") or "")

    def of_kind(self, kind: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] == kind]

    def _refuse(self, path: str, problem: str, remedy: str) -> None:
        self.findings.append(Finding(Effect.REFUSED, self.subject(path), problem, remedy))

    def _drop_hami_only(self, chart: Chart) -> Iterator[Finding]:
        """The chart stops at the first of these."""
        for group in chart.read("files/hami-only.yaml"):
            for path, default in group["defaults"].items():
                given = take(self.values, path)
                if given is None or any(_is_default(given, d) for d in (default, group.get("later", {}).get(path))):
                    continue
                if group.get("harmless"):
                    yield Finding(
                        Effect.CHANGED, f"value {path}", f"It has no effect: {group['reason']}.", "Remove it."
                    )
                else:
                    yield Finding(
                        Effect.REFUSED, f"value {path}", "It is not supported.", f"Remove it: {group['reason']}."
                    )

    def _new_defaults(self) -> Iterator[Finding]:
        for path, (before, now) in _NEW_DEFAULTS.items():
            if self.value(path) is None:
                remedy = f"Set it to {before} to keep HAMi's."
                yield Finding(Effect.CHANGED, f"value {path}", f"Its default differs: {now}.", remedy)

    def _render(self, chart: Chart) -> list[Json]:
        """Drops the values that Helm refuses, and only those, until it renders the rest."""
        try:
            return chart.render(self.values)
        except Refusal as refusal:
            if not self.values:
                raise
            if not (self._drop_invalid(str(refusal)) or self._drop_failing(str(refusal))):
                problem = " ".join(str(refusal).split())
                self._refuse("", problem, "Correct it and run again: the defaults were used below.")
                self.values = {}
            return self._render(chart)

    def _drop_invalid(self, refusal: str) -> bool:
        """Returns whether it dropped a value that the schema refuses."""
        dropped = False
        # The last comes first, so that dropping an item of a list does not move those that are still to be dropped.
        for pointer, complaint in reversed(re.findall(r"^ *- at '([^']*)': (.*)$", refusal, re.MULTILINE)):
            keys = [key.replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]
            if unknown := _UNKNOWN_KEYS.fullmatch(complaint):
                for key in re.findall("'([^']*)'", unknown[1]):
                    if _remove(self.values, [*keys, key]):
                        place = [word for parent in keys for word in ("properties", parent)]
                        close = get_close_matches(key, list(section(self._schema, *place, "properties")), 1, 0.75)
                        remedy = f"Did you mean {close[0]}?" if close else "Remove it, or correct its spelling."
                        self._refuse(".".join([*keys, key]), "The chart has no such value.", remedy)
                        dropped = True
            elif keys and not _BRANCH.fullmatch(complaint) and _remove(self.values, keys):
                self._refuse(".".join(keys), f"It is invalid: {complaint}.", "Correct it.")
                dropped = True
        return dropped

    def _drop_failing(self, refusal: str) -> bool:
        """The chart's own checks start their message with the value's name."""
        match = re.search(r"execution error at \(.*?\): (([\w.-]+) .*)", refusal, re.DOTALL)
        if match is None or take(self.values, match[2]) is None:
            return False
        self._refuse(match[2], f"{' '.join(match[1].split())}.", "Correct it.")
        return True

    def _device_config(self) -> DeviceConfig:
        def warn(warning: str) -> None:
            remedy = "Bring it up to date, or remove it."
            self.findings.append(Finding(Effect.CHANGED, self.subject("device-config.content"), f"{warning}.", remedy))

        texts = (each["data"].get("device-config.yaml") for each in self.of_kind("ConfigMap"))
        return parse_device_config(next(filter(None, texts)).encode(), warn=warn)

    def _admission_settings(self) -> AdmissionSettings:
        containers = (each["spec"]["template"]["spec"]["containers"][0] for each in self.of_kind("Deployment"))
        arguments = [
            flag for each in containers if each["name"] in ("scheduler-filter", "webhook") for flag in each["args"]
        ]
        shared = [f"--{name.replace('_', '-')}=" for name in AdmissionSettings.model_fields]
        return parse_settings(AdmissionSettings, "helm", [flag for flag in arguments if flag.startswith(tuple(shared))])


def _is_default(given: Any, default: Any) -> bool:
    """As in the chart, a mapping may leave keys out, and an image's digest is not compared."""
    if isinstance(given, dict) and isinstance(default, dict):
        return all(_is_default(value, default.get(key)) for key, value in given.items())
    return bool((given.partition("@sha256:")[0] if isinstance(given, str) else given) == default)


def _remove(values: Any, keys: Sequence[str]) -> bool:
    """Removes what is at that path, through mappings and lists. Returns whether it was there."""
    first, *rest = keys
    places = values if isinstance(values, dict) else range(len(values)) if isinstance(values, list) else ()
    place = next((each for each in places if str(each) == first), None)
    if place is None:
        return False
    if rest:
        return _remove(values[place], rest)
    del values[place]
    return True
