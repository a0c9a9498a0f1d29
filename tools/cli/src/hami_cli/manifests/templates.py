"""What the readers of each kind share: their result, and safe ways to look into a manifest."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hami_cli.manifests.files import Json, ManifestError

_MERGED_BY_NAME = ("containers", "initContainers", "env", "volumes")


class PodSet(NamedTuple):
    """Pods that one object makes from one template. Kueue has the same word for it."""

    role: str  # It tells the object's templates apart, as `leader` and `worker` do.
    replicas: int  # This many run at once.
    template: Json  # It has `metadata` and `spec`, as the controller would write them.
    read_from: tuple[object, ...] = ()  # These parts of the object went into the template.
    left_out: str = ""  # This sentence says what the template lacks, because it is in an object that we do not have.
    about_count: str = ""  # This one says why the count is only an estimate.


class NotAmongTheFiles(Exception):
    """An object takes all its pod templates from another, which the message names."""


Lookup = Callable[[str, object], Json]  # Returns the object with that kind and name from the same files, or {}.
Reader = Callable[[Json, Lookup], Iterator[PodSet]]


def section(value: Any, *keys: str) -> Json:
    """Returns the mapping at that path, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def entries(holder: Json, key: str) -> list[Json]:
    """Returns the mappings in that list."""
    return [each for each in items if isinstance(each, dict)] if isinstance(items := holder.get(key), list) else []


def number(holder: Json, key: str, default: int) -> int:
    if (value := holder.get(key)) is None:
        return default
    text = str(value).removesuffix(".0")
    if not text.isdecimal() or len(text) > 10:
        raise ManifestError(f"its `{key}` is {text[:40]!r}, which is not a whole number from 0 up")
    return int(text)


def is_pod_spec(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("containers"), list)


def from_template(role: object, count: int, template: Json) -> Iterator[PodSet]:
    """Yields nothing if it is not a pod template."""
    if is_pod_spec(template.get("spec")):
        yield PodSet(str(role or ""), count, template, (template,))


def with_defaults(pods: PodSet, **fields: object) -> PodSet:
    """Fills in the fields of the pod spec that the template leaves out."""
    given = {key: value for key, value in fields.items() if value and not pods.template["spec"].get(key)}
    return pods._replace(template=pods.template | {"spec": pods.template["spec"] | given})


def merged(base: Json, patch: Json) -> Json:
    """Applies a strategic merge patch, as far as pod specs need it."""
    result = base | patch
    for key in base.keys() & patch.keys():
        if isinstance(base[key], dict) and isinstance(patch[key], dict):
            result[key] = merged(base[key], patch[key])
        elif key in _MERGED_BY_NAME:
            by_name = {str(each.get("name")): each for each in entries(base, key)}
            for each in entries(patch, key):
                by_name[str(each.get("name"))] = merged(by_name.get(str(each.get("name")), {}), each)
            result[key] = list(by_name.values())
    return result


def picked(holder: Json, *keys: str) -> Json:
    return {key: holder[key] for key in keys if holder.get(key)}


def find_templates(value: Any, count: int = 1, role: str = "") -> Iterator[PodSet]:
    """Searches a kind that has no reader. Each `replicas` or `parallelism` above a template multiplies it."""
    if isinstance(value, list):
        for item in value:
            yield from find_templates(item, count, str(section(item).get("name", role)))
    elif isinstance(value, dict):
        if is_pod_spec(value.get("spec")):
            yield from from_template(role, count * _stated_count(value["spec"]), value)
            return
        if is_pod_spec(value) and entries(value, "containers"):
            yield PodSet(role, count * _stated_count(value), {"spec": value}, (value,))
            return
        count *= _stated_count(value)
        for key, item in value.items():
            if key not in ("metadata", "status"):
                is_role = "replicas" in section(item) and key != "spec"
                yield from find_templates(item, count, str(key).lower() if is_role else role)


def _stated_count(holder: Json) -> int:
    text = str(holder.get("replicas", holder.get("parallelism")))
    return int(text) if text.isdecimal() and len(text) <= 10 else 1
