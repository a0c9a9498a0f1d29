"""Manifests as people keep them: YAML or JSON, several documents, Lists, files, folders or standard input."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import yaml

from hami_sdk.config.reader import StrictLoader
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod

MAX_BYTES = 256 * 2**20  # One file may be the dump of a large cluster.
_SUFFIXES = (".yaml", ".yml", ".json")

Json = dict[str, Any]


class ManifestError(HamiError):
    """A file cannot be read as Kubernetes objects."""


class Manifest(NamedTuple):
    """One Kubernetes object from a file."""

    source: str  # its file
    content: Json


class Workload(NamedTuple):
    """One pod, or one template of pods."""

    source: str
    kind: str
    name: str
    namespace: str  # empty if the manifest names none
    replicas: int  # how many run at once; 1 where the manifest does not say
    template: Json  # `metadata` and `spec`, as written

    def pod(self, default_namespace: str = "default") -> Pod:
        """A fresh one. Raises ManifestError for a field of the wrong type."""
        try:
            pod = msgspec.convert(self.template, Pod)
        except msgspec.ValidationError as error:
            advice = "; put the value in quotes" if str(error).startswith("Expected `str`") else ""
            raise ManifestError(f"{error}{advice}".replace("`$.", "`")) from error
        pod.metadata.name, pod.metadata.namespace = self.name, self.namespace or default_namespace
        return pod


class _Loader(StrictLoader):
    """Its own class, so that the constructors below are its own."""


for _tag in ("timestamp", "value"):  # kubectl reads a date, and a bare `=`, as text
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_manifests(paths: Iterable[str]) -> Iterator[Manifest]:
    """Every object, with Lists opened. `-` is standard input, and a folder stands for all the manifests below it."""
    for path in paths:
        if path == "-":
            yield from parse_manifests(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
            continue
        folder = Path(path).is_dir()
        for file in sorted(f for f in Path(path).rglob("*") if f.suffix in _SUFFIXES) if folder else [Path(path)]:
            try:
                with file.open("rb") as opened:
                    content = opened.read(MAX_BYTES + 1)
            except OSError as error:
                raise ManifestError(f"{file}: {error.strerror}") from error
            yield from parse_manifests(content, str(file))


def parse_manifests(content: bytes, source: str) -> list[Manifest]:
    if len(content) > MAX_BYTES:
        raise ManifestError(f"{source}: larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return [Manifest(source, each) for document in _documents(content) for each in _objects(document)]
    except RecursionError:
        raise ManifestError(f"{source}: it is nested too deeply, or contains itself") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ManifestError(f"{source}: {_cause(error, content)}") from error


def _cause(error: Exception, content: bytes) -> str:
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return " ".join(str(error).split())
    advice = "; if this is a Helm template, pipe `helm template` in instead" if b"{{" in content else ""
    return f"line {error.problem_mark.line + 1}: {error.problem}{advice}"


def _documents(content: bytes) -> Iterable[Any]:
    for decode in (lambda text: [msgspec.json.decode(text)], msgspec.json.Decoder().decode_lines):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # JSON is read far faster than YAML.
            return decode(content.removeprefix(b"\xef\xbb\xbf"))
    return yaml.load_all(content, _Loader)


def _objects(document: Any, implied_kind: str = "") -> Iterator[Json]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, implied_kind)
    elif document:
        kind = document.get("kind", implied_kind) if isinstance(document, dict) else None
        if not (kind and isinstance(kind, str)):
            raise ValueError("it holds something that has no `kind`, and so is no Kubernetes object")
        if kind.endswith("List") and "items" in document:  # the API server leaves out the kind of a PodList's items
            yield from _objects(document["items"], kind.removesuffix("List"))
        else:
            yield {**document, "kind": kind}


def workloads(manifests: Iterable[Manifest]) -> Iterator[Workload]:
    """Pods, and the pod templates of any kind: Deployments and Jobs, and also custom ones such as a PyTorchJob."""
    for source, content in manifests:
        kind, metadata = content["kind"], content.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        name, namespace = metadata.get("name") or metadata.get("generateName") or "", metadata.get("namespace") or ""
        found = [(1, content)] if kind == "Pod" else list(_templates(content, 1))
        if not found and kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob"):
            raise ManifestError(f"{source}: {kind} {name} has no pod template with `spec.containers`")
        for replicas, template in found:
            yield Workload(source, kind, str(name), str(namespace), replicas, template)


def _templates(value: Any, replicas: int) -> Iterator[tuple[int, Json]]:
    if isinstance(value, list):
        for item in value:
            yield from _templates(item, replicas)
    elif isinstance(value, dict):
        if isinstance(spec := value.get("spec"), dict) and isinstance(spec.get("containers"), list):
            yield replicas, value
            return
        count = str(value.get("replicas", value.get("parallelism")))
        for key, item in value.items():
            if key not in ("metadata", "status"):
                yield from _templates(item, replicas * int(count) if count.isdecimal() else replicas)


def read_workloads(paths: Iterable[str]) -> Iterator[Workload]:
    return workloads(read_manifests(paths))
