"""Keys that HAMi's device config had before v2.10. An installation's own file often still has them."""

from collections.abc import Iterator
from typing import Any


def bring_up_to_date(document: dict[str, Any]) -> Iterator[str]:
    """Changes the document in place, and yields a sentence for each key that no longer means what it did."""
    if isinstance(document.get("vnpus"), list):  # HAMi before v2.9 wrote it as a list.
        document["vnpus"] = {"configs": document["vnpus"]}
    if isinstance(nvidia := document.get("nvidia"), dict) and "knownMigGeometries" in nvidia:
        allowlist = _allowlist(nvidia.pop("knownMigGeometries"))
        old_key = "nvidia.knownMigGeometries is from HAMi before v2.10"
        if allowlist and "migProfileAllowlist" not in nvidia:
            nvidia["migProfileAllowlist"] = allowlist
            yield f"{old_key}; its profiles are allowed in any layout, as nvidia.migProfileAllowlist would list them"
        else:
            yield f"{old_key}, and is skipped; nvidia.migProfileAllowlist takes its place"
    if document.pop("iluvatar", None) is not None:
        yield "iluvatar is from HAMi before v2.7, and is skipped; list each chip under iluvatars"
    if isinstance(enflame := document.get("enflame"), dict):
        for key in ("resourceCountName", "resourcePercentageName"):
            if enflame.pop(key, None) is not None:
                yield f"enflame.{key} is from HAMi before v2.7, and is skipped; slices are enflame.resourceNameDRSGCU"


def _allowlist(geometries: Any) -> list[dict[str, Any]]:
    entries = geometries if isinstance(geometries, list) else []
    found = ((entry.get("models"), list(_profiles(entry))) for entry in entries if isinstance(entry, dict))
    return [{"models": models, "profiles": list(dict.fromkeys(names))} for models, names in found if models and names]


def _profiles(value: Any) -> Iterator[str]:
    """A geometry is a list of instances, and in Volcano's copy a mapping that holds that list."""
    if isinstance(value, dict) and isinstance(value.get("name"), str):
        yield value["name"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _profiles(item)
