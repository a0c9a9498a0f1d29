"""Writes the chart's schema, its copies of the SDK's defaults, and the lab's copy of its CRD.

With `--check` it only compares.
"""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec
import yaml

from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.sections import DeviceConfig, RemoteSection, Section
from hami_sdk.model.policy import CARD_POLICIES, NODE_POLICIES
from hami_sdk.scheduling.moves.limits import MAX_MOVES_AT_ONCE, MAX_MOVES_PER_HOUR
from hami_sdk.wire.ascend import ENPU, ENPU_POLICIES, SOFT, TEMPLATE

CHARTS = Path(__file__).absolute().parents[1] / "deploy/charts"
CHART = CHARTS / "hami"
Schema = dict[str, Any]

_NOTICE = "# Written by scripts/generate_chart_files.py.\n"
_TYPES = {bool: "boolean", int: "integer", str: "string"}
_WORDS = {"type": "array", "items": {"type": "string"}}
_ACCOUNTS = {"type": "array", "items": {"type": "string", "pattern": "^[a-z0-9-]+:[a-z0-9.-]+$"}}
_SWITCH = {"enum": [True, False, "true", "false"]}  # HAMi's values quote some booleans
_DURATION = {"type": "string", "pattern": r"^([0-9.]+(ms|s|m|h))+$"}
_CARD_POLICY = f" *({'|'.join(CARD_POLICIES)}) *"

# What a default does not tell, by the last parts of the value's path.
_RULES: dict[str, Schema] = {
    suffix: rule
    for suffixes, rule in [
        ("overwriteEnv disablecorelimit sgpuTopologyAware", _SWITCH),
        ("passDeviceSpecsEnabled gdrcopyEnabled gdsEnabled mofedEnabled", {"type": ["boolean", "null"]}),
        ("nvidiaDriverRoot nvidiaHookPath", {"type": ["string", "null"]}),
        ("runAsUser", {"type": ["integer", "null"], "minimum": 1}),
        ("tag imageTag", {"type": ["string", "integer"]}),
        ("libCudaLogLevel", {"enum": [*range(5), *map(str, range(5))]}),
        ("hygon.deviceSplitCount", {"type": "integer", "minimum": 1, "maximum": 4}),
        ("replicas deviceSplitCount", {"type": "integer", "minimum": 1}),
        ("extenderHTTPTimeout", {"type": "integer", "minimum": 1}),
        ("kubeTimeout", {"type": ["number", "string"], "minimum": 0, "pattern": r"^(\d+(\.\d+)?)?$"}),
        ("nodeLockRetryTimeout", {"type": ["integer", "string"], "pattern": r"^(0|([0-9.]+(ms|s|m|h))*)$"}),
        ("monitorTargetPort", {"type": ["integer", "string"]}),
        ("imageSource", {"enum": ["upstream", "cn"]}),
        ("hamiVnpuMode", {"enum": [None, "", TEMPLATE, SOFT, "hamiCore", "hamicore", ENPU]}),
        ("enpuPolicy", {"enum": ["", *ENPU_POLICIES, 1, 2, 3, "1", "2", "3"]}),
        ("nodeLockExpire shutdownDelay lifetime overlap overrunAfter", _DURATION),
        ("pluginPath libPath gpuHookPath nvidiaCtkPath", {"type": "string", "pattern": "^/"}),
        ("metricsBindAddress", {"type": "string", "pattern": ":[0-9]+$"}),
        ("schedulerName", {"type": "string", "minLength": 1, "not": {"const": "default-scheduler"}}),
        ("securityContext updateStrategy nodeSelector nvidiaNodeSelector", {"type": ["object", "null"]}),
        ("extraEnvs", {"type": ["array", "object", "null"]}),
        ("extraArgs extraNewArgs customresources trustedNamespaces exemptNamespaces exemptPriorityClasses", _WORDS),
        ("takeOverSchedulers yieldToHamiIn privilegedHelperNamespaces otherPluginResources", _WORDS),
        ("schedulers plugins presets.hami presets.volcano", _ACCOUNTS),
        ("pullPolicy imagePullPolicy", {"enum": ["Always", "IfNotPresent", "Never"]}),
        ("service.type", {"enum": ["ClusterIP", "NodePort", "LoadBalancer"]}),
        ("failurePolicy", {"enum": ["Fail", "Ignore"]}),
        ("reinvocationPolicy", {"enum": ["IfNeeded", "Never"]}),
        ("migStrategy", {"enum": ["none", "single", "mixed"]}),
        ("gpuCorePolicy", {"enum": ["default", "force", "disable"]}),
        ("nodeSchedulerPolicy", {"enum": list(NODE_POLICIES)}),
        ("gpuSchedulerPolicy", {"type": "string", "pattern": f"^{_CARD_POLICY}(,{_CARD_POLICY})*$"}),
        # YAML reads a bare `off` as false.
        ("preemption.mode", {"enum": ["off", False, "report", "evict"]}),
        ("usage.overrun", {"enum": ["report", "evict"]}),
        ("defrag.mode", {"enum": ["off", False, "report", "move"]}),
        ("defrag.after defrag.coolingOff defrag.timeout", {"type": "string", "pattern": r"^([0-9.]+(ms|s|m|h))+$"}),
        ("defrag.maxAtOnce", {"type": ["integer", "null"], "minimum": 1, "maximum": MAX_MOVES_AT_ONCE}),
        ("defrag.maxPerHour", {"type": ["integer", "null"], "minimum": 1, "maximum": MAX_MOVES_PER_HOUR}),
        ("admissionPolicy.mode", {"enum": ["off", False, "audit", "enforce"]}),
    ]
    for suffix in suffixes.split()
}
_EVERY_VENDOR = msgspec.structs.replace(DEFAULT_CONFIG, remotegpu=RemoteSection())
# Each section of the device config, under its name in `devices`. Iluvatar's is a list.
_SECTIONS: dict[str, Section] = {
    "ascend" if name == "vnpus" else name: section
    for name, section in msgspec.structs.asdict(_EVERY_VENDOR).items()
    if name != "iluvatars"
}
# The chart writes these keys only if they are given. During an upgrade, our earlier programs read the new file too.
_LEFT_OUT = {
    "amd": ("resourceMemoryPercentageName", "defaultMemory", "defaultCores", "defaultGPUNum", "runtimeClassName"),
    "hygon": ("resourcePrefix",),
    "mthreads": ("memoryPerCard",),
    "nvidia": ("limitDelivery", "adoptExistingMIGInstances"),
    "vnpus": ("deviceCoreScaling", "deviceSplitCount", "enpuPolicy", "hamiVnpuMode"),
}


def _read(name: str) -> Any:
    return yaml.safe_load((CHART / name).read_text())


def _rule_for(path: str) -> Schema | None:
    return next((rule for suffix, rule in _RULES.items() if path.endswith(f".{suffix}")), None)


def _schema_of(default: Any, path: str) -> Schema:
    if rule := _rule_for(path):
        return rule
    if isinstance(default, dict) and default:
        properties = {key: _schema_of(value, f"{path}.{key}") for key, value in default.items()}
        return {"type": "object", "additionalProperties": False, "properties": properties}
    if isinstance(default, dict | list):
        return {"type": ["object" if default == {} else "array", "null"]}
    return {"type": _TYPES[type(default)]}


def _parent_of(schema: Schema, path: str) -> tuple[Schema, str]:
    """Returns the properties that hold a value, and its key there. Missing parents are added."""
    *parents, key = path.split(".")
    for parent in parents:
        schema = schema["properties"].setdefault(parent, {"additionalProperties": False, "properties": {}})
    return schema["properties"], key


def _add_sections(schema: Schema) -> None:
    """Lets each vendor's values have the keys of its section, within the ranges that the services accept."""
    _, shapes = msgspec.json.schema_components([DeviceConfig], ref_template="#/definitions/{name}")
    vendors = schema["properties"]["devices"]["properties"]
    for vendor, section in _SECTIONS.items():
        for key, shape in shapes[type(section).__name__]["properties"].items():
            if key != "overwriteEnv":  # The value for that is scheduler.overwriteEnv.
                stated = {word: rule for word, rule in shape.items() if word != "default"}
                vendors[vendor]["properties"][key] = _rule_for(f".{vendor}.{key}") or stated
    vendors["iluvatar"]["properties"]["configs"] = {"type": "array", "items": {"$ref": "#/definitions/IluvatarChip"}}
    vendors["nvidia"]["properties"]["createRuntimeClass"] = {"type": "boolean"}
    vendors["remotegpu"]["properties"]["libImage"] = {"type": ["string", "null"]}
    schema["definitions"] = {name: shape for name, shape in shapes.items() if not name.endswith(("Section", "Config"))}


def values_schema() -> str:
    schema = _schema_of(_read("values.yaml"), "")
    _add_sections(schema)
    for old_path, new_path in _read("files/moved-values.yaml").items():
        (old_parent, old_key), (new_parent, new_key) = _parent_of(schema, old_path), _parent_of(schema, new_path)
        old_parent[old_key] = {"description": f"The earlier name of {new_path}.", **new_parent[new_key]}
    services = sorted(chart.name.removeprefix("hami-") for chart in CHARTS.glob("hami-*"))
    schema["properties"]["separateReleases"] = {"type": "array", "items": {"enum": services}}
    schema["properties"]["enabled"] = {"type": "boolean", "description": "For a parent chart's `condition`."}
    del schema["properties"]["global"]["additionalProperties"]  # a parent chart's globals come here too
    for group in _read("files/hami-only.yaml"):
        effect = "No effect" if group.get("harmless") else "Only at HAMi's default"
        for path in group["defaults"]:
            parent, key = _parent_of(schema, path)
            parent[key] = {"description": f"{effect}: {group['reason']}."}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=1) + "\n"


def _as_yaml(document: Any) -> str:
    return _NOTICE + yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=118)


def device_config() -> str:
    config = json.loads(msgspec.json.encode(DEFAULT_CONFIG))
    for section, keys in _LEFT_OUT.items():
        for key in keys:
            del config[section][key]
    return _as_yaml(config)


def section_keys() -> str:
    return _as_yaml({vendor: list(msgspec.to_builtins(section)) for vendor, section in _SECTIONS.items()})


def default_resources() -> str:
    """For each vendor, the resource names that a section has if it leaves them out."""
    defaults = msgspec.to_builtins(_EVERY_VENDOR)
    del defaults["iluvatars"], defaults["vnpus"]  # their chips have no defaults
    return _as_yaml(
        {
            vendor: {key: name for key, name in section.items() if key.startswith("resource") and name}
            for vendor, section in defaults.items()
        }
    )


def main() -> None:
    files = {
        "values.schema.json": values_schema(),
        "files/device-config.yaml": device_config(),
        "files/section-keys.yaml": section_keys(),
        "files/default-resources.yaml": default_resources(),
        "../../../tools/lab/src/hami_lab/queue-crd.yaml": _NOTICE + (CHART / "files/queue-crd.yaml").read_text(),
    }
    for name, text in files.items():
        if sys.argv[1:] != ["--check"]:
            (CHART / name).write_text(text)
        elif (CHART / name).read_text() != text:
            sys.exit(f"{name} is out of date: run scripts/generate_chart_files.py")


if __name__ == "__main__":
    main()
