"""How we would take over what is running: its grants, who wrote them, and the config that it runs on."""

from collections.abc import Iterator, Sequence

import msgspec

from hami_cli.manifests.files import Json, Manifest
from hami_cli.manifests.objects import convert, quota_warnings, with_current_inventory
from hami_cli.manifests.templates import entries, section
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.release import Release
from hami_sdk.config.reader import convert_document, load_document, parse_device_config
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.engine.fit.capacity import may_be_overbooked
from hami_sdk.engine.grants import charge_of
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.explain.unmatched import unmatched_cordon
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.model.request import Role
from hami_sdk.vendors.hygon import Hygon, HygonHcu
from hami_sdk.wire.slots import decode_slots

# Field managers are named after programs: HAMi's scheduler and plugin, ours, and Volcano's scheduler.
_KNOWN_WRITERS = ("scheduler", "nvidia-device-plugin", "hami", "vc-scheduler")


def book_nodes(objects: Sequence[Manifest], ledger: Ledger) -> Iterator[Finding]:
    for manifest in (each for each in objects if each.kind == "Node"):
        content = with_current_inventory(manifest.content)
        node = convert(manifest._replace(content=content), Node)
        ledger.put_node(node)
        if content is not manifest.content:
            problem = "Its device plugin is that of HAMi v2.7 or earlier, so we would place no pods there."
            remedy = "Upgrade HAMi to v2.10 first, or move the node to our plugin right after the switch."
            yield Finding(Effect.REFUSED, manifest.title, problem, remedy)
        if warning := unmatched_cordon(node, ledger):
            yield Finding(
                Effect.WARNING,
                manifest.title,
                f"Its {warning}" + "." * warning[-1].isalpha(),
                "Correct it, or remove it.",
            )


def check_running(objects: Sequence[Manifest], ledger: Ledger, release: Release) -> Iterator[Finding]:
    for manifest in objects:
        match manifest.kind:
            case "ConfigMap":
                yield from _edited_by_hand(manifest.content, release)
            case "ResourceQuota":
                for warning in quota_warnings(convert(manifest, ResourceQuota), release.vendors):
                    yield Finding(Effect.WARNING, manifest.title, f"{warning}.", "Correct it.")
            case "Pod" if not (pod := convert(manifest, Pod)).finished:
                yield from _book(pod, ledger, release)
                yield from _other_writers(pod, manifest.content, release)
    for name, node_info in sorted(ledger.nodes.items()):
        for fault in node_info.faults.values():
            yield Finding(Effect.REFUSED, f"Node {name}", f"It would take no pods: {fault}.", "Mend its device plugin.")
        for card in (card for cards in node_info.cards.values() for card in cards):
            if may_be_overbooked(card) and card.mode != "mig":
                problem = (
                    f"Card {card.id} is overbooked by our count: "
                    f"{len(card.usage_by_owner)} pods hold {card.used_memory} of "
                    f"{card.memory} MiB and {card.used_cores} of {card.cores} cores."
                )
                yield Finding(Effect.CHANGED, f"Node {name}", problem, "They keep running; move one to make room.")


def _book(pod: Pod, ledger: Ledger, release: Release) -> Iterator[Finding]:
    if (charge := charge_of(pod, release.vendors)) is None:
        return
    ledger.book(pod.key, Booking(pod.spec.node_name, charge=charge))
    subject = f"Pod {pod.key}"
    for vendor, why in charge.unreadable:
        problem = f"Its grant is unreadable ({why}), which closes {pod.spec.node_name} to {vendor.word} pods."
        yield Finding(Effect.REFUSED, subject, problem, "Delete the pod.")
    granted = [pick for pick in charge.allocations if not pick.is_of_claim]
    grants = {pick.vendor.allocated_key for pick in granted}
    short = any(len(decode_slots(pod.metadata.annotations[key])) < len(pod.containers) for key in grants)
    if (short and pod.spec.init_containers) or any(pick.role is not Role.APP for pick in granted):
        problem = "It may be charged more: HAMi stops counting some shares once the init containers have ended."
        yield Finding(Effect.CHANGED, subject, problem, "Allow for it in quotas; the pod keeps running.")


def _other_writers(pod: Pod, content: Json, release: Release) -> Iterator[Finding]:
    if not (policies := release.of_kind("ValidatingAdmissionPolicy")):
        return
    if pod.metadata.labels.get("app.kubernetes.io/component") == "hami-scheduler":
        account = f"{pod.metadata.namespace}:{content['spec'].get('serviceAccountName', 'default')}"
        if f'"system:serviceaccount:{account}"' not in str(policies[0]["spec"]["variables"]):
            problem = "HAMi's scheduler runs as it, and could write no grant while our admission policy is on."
            yield Finding(
                Effect.REFUSED, f"ServiceAccount {account}", problem, "Add it to admissionPolicy.presets.hami."
            )
    for entry in entries(section(content, "metadata"), "managedFields"):
        written = section(entry, "fieldsV1", "f:metadata", "f:annotations")
        if entry.get("manager") not in _KNOWN_WRITERS:
            for key in sorted(release.vendors.grant_keys.intersection(name.removeprefix("f:") for name in written))[:1]:
                problem = f"It writes {key} on pods, which our admission policy guards."
                remedy = "Unless it is a device plugin, list its service account in admissionPolicy.schedulers."
                yield Finding(Effect.CHANGED, f"Program {entry.get('manager')}", problem, remedy)


def _edited_by_hand(live: Json, release: Release) -> Iterator[Finding]:
    """Helm would overwrite them."""
    name = section(live, "metadata").get("name")
    data = {key: str(text) for key, text in section(live, "data").items()}
    ours: Json = next((each["data"] for each in release.of_kind("ConfigMap") if each["metadata"]["name"] == name), {})
    subject = f"ConfigMap {name}"
    try:
        if "device-config.yaml" in ours.keys() & data.keys():
            earlier: list[str] = []
            config = parse_device_config(data["device-config.yaml"].encode(), "device-config.yaml", earlier.append)
            for warning in earlier:
                yield Finding(Effect.CHANGED, subject, f"{warning}.", "Carry over what you edited, under the new key.")
            if changed := sorted(set(_differences(_comparable(config), _comparable(release.config)))):
                problem = f"It would be rewritten from the values, which differ in {', '.join(changed)}."
                yield Finding(Effect.CHANGED, subject, problem, "Set those values, or device-config.content.")
        if "config.json" in ours and node_entries(data) != node_entries(ours):
            problem = "Its settings for nodes are not those in the values, and would be lost."
            yield Finding(Effect.CHANGED, subject, problem, "Copy them to devicePlugin.nodeConfiguration.config.")
    except ConfigError as error:
        remedy = "It would be rewritten from the values: carry over what you edited, corrected."
        yield Finding(Effect.CHANGED, subject, f"We could not read it: {error}.", remedy)


def node_entries(data: Json) -> list[Json]:
    text = data.get("config.json", "").replace("\t", " ")  # JSON may be indented with tabs, which YAML forbids.
    config = convert_document(load_document(text.encode(), "config.json"), dict[str, list[Json]], "config.json")
    return [entry for entry in config.get("nodeconfig", ()) if entry.get("name") != "your-node-name"]  # HAMi's sample


def _comparable(config: DeviceConfig) -> Json:
    """Writes alike what HAMi v2.10 and v2.11 say in different words."""
    plain: Json = msgspec.to_builtins(config)
    if config.hygon:
        plain["hygon"] = [vendor(config.hygon).resources for vendor in (Hygon, HygonHcu)]
    if config.vnpus:
        slots = config.vnpus.device_split_count or 10  # HAMi's own plugin has that default.
        plain["vnpus"] |= {"hamiVnpuMode": config.vnpus.mode, "hamiVnpuCore": None, "deviceSplitCount": slots}
    return plain


def _differences(live: object, ours: object, path: str = "") -> Iterator[str]:
    if isinstance(live, dict) and isinstance(ours, dict):
        for key in (live.keys() | ours.keys()) - {"overwriteEnv"}:  # That key is reported with the values.
            yield from _differences(live.get(key), ours.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(live, tuple) and isinstance(ours, tuple) and all(_is_among(item, ours) for item in live):
        return  # Nothing is lost, since our defaults only add to it, as they do with MIG models.
    elif isinstance(live, tuple) and isinstance(ours, tuple) and len(live) == len(ours):
        for pair in zip(live, ours, strict=True):
            yield from _differences(*pair, path)
    elif live != ours:
        yield path


def _is_among(live: object, ours: Sequence[object]) -> bool:
    return any(next(_differences(live, each), None) is None for each in ours)
