"""Writes the chart's schema and its copies of the SDK's defaults. With `--check` it only compares."""

import json
import sys
from pathlib import Path
from typing import Any

import msgspec
import yaml

from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.sections import RemoteSection
from hami_sdk.model.policy import CARD_POLICIES, NODE_POLICIES

CHARTS = Path(__file__).absolute().parents[1] / "deploy/charts"
CHART = CHARTS / "hami"
Schema = dict[str, Any]

_NOTICE = "# Written by scripts/generate_chart_files.py.\n"
_TYPES = {bool: "boolean", int: "integer", str: "string"}
_WORDS = {"type": "array", "items": {"type": "string"}}
_ACCOUNTS = {"type": "array", "items": {"type": "string", "pattern": "^[a-z0-9-]+:[a-z0-9.-]+$"}}
_SWITCH = {"enum": [True, False, "true", "false"]}  # HAMi's values quote some booleans
_CARD_POLICY = f" *({'|'.join(CARD_POLICIES)}) *"

# What a default does not tell, by the last parts of the value's path.
_RULES: dict[str, Schema] = {
    suffix: rule
    for suffixes, rule in [
        ("overwriteEnv disablecorelimit metaxsGPUTopologyAware", _SWITCH),
        ("passDeviceSpecsEnabled gdrcopyEnabled gdsEnabled mofedEnabled", {"type": ["boolean", "null"]}),
        ("nvidiaDriverRoot nvidiaHookPath", {"type": ["string", "null"]}),
        ("runAsUser", {"type": ["integer", "null"], "minimum": 1}),
        ("tag imageTag", {"type": ["string", "integer"]}),
        ("libCudaLogLevel", {"enum": [*range(5), *map(str, range(5))]}),
        ("hygon.deviceSplitCount", {"type": "integer", "minimum": 1, "maximum": 4}),
        ("replicas deviceSplitCount", {"type": "integer", "minimum": 1}),
        ("deviceMemoryScaling devicePlugin.deviceCoreScaling", {"type": "number", "exclusiveMinimum": 0}),
        ("ascend.deviceCoreScaling", {"type": "number", "minimum": 1}),
        ("nodeLockExpire shutdownDelay lifetime overlap", {"type": "string", "pattern": r"^([0-9.]+(ms|s|m|h))+$"}),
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
        ("admissionPolicy.mode", {"enum": ["off", False, "audit", "enforce"]}),
    ]
    for suffix in suffixes.split()
}


def _schema_of(default: Any, path: str) -> Schema:
    if rule := next((rule for suffix, rule in _RULES.items() if path.endswith(f".{suffix}")), None):
        return rule
    if isinstance(default, dict) and default:
        properties = {key: _schema_of(value, f"{path}.{key}") for key, value in default.items()}
        return {"type": "object", "additionalProperties": False, "properties": properties}
    if isinstance(default, dict | list):
        return {"type": ["object" if default == {} else "array", "null"]}
    return {"type": _TYPES[type(default)]}


def values_schema() -> str:
    schema = _schema_of(yaml.safe_load((CHART / "values.yaml").read_text()), "")
    services = sorted(chart.name.removeprefix("hami-") for chart in CHARTS.glob("hami-*"))
    schema["properties"]["separateReleases"] = {"type": "array", "items": {"enum": services}}
    schema["properties"]["enabled"] = {"type": "boolean", "description": "For a parent chart's `condition`."}
    del schema["properties"]["global"]["additionalProperties"]  # a parent chart's globals come here too
    for group in yaml.safe_load((CHART / "files/hami-only.yaml").read_text()):
        for path in group["defaults"]:
            *parents, key = path.split(".")
            place = schema
            for parent in parents:
                place = place["properties"].setdefault(parent, {"additionalProperties": False, "properties": {}})
            place["properties"][key] = {"description": f"Only at HAMi's default: {group['reason']}."}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=1) + "\n"


def _as_yaml(document: Any) -> str:
    return _NOTICE + yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=118)


def device_config() -> str:
    config = json.loads(msgspec.json.encode(DEFAULT_CONFIG))
    del config["vnpus"]["deviceCoreScaling"]  # HAMi v2.10's programs, which may read this file too, do not know it
    return _as_yaml(config)


def default_resources() -> str:
    """For each vendor, the resource names that a section has if it leaves them out."""
    defaults = msgspec.to_builtins(msgspec.structs.replace(DEFAULT_CONFIG, remotegpu=RemoteSection()))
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
        "files/default-resources.yaml": default_resources(),
    }
    for name, text in files.items():
        if sys.argv[1:] != ["--check"]:
            (CHART / name).write_text(text)
        elif (CHART / name).read_text() != text:
            sys.exit(f"{name} is out of date: run scripts/generate_chart_files.py")


if __name__ == "__main__":
    main()
