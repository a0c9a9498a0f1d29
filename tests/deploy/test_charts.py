"""What the charts render. No cluster is needed."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from hami_lab.errors import LabError
from hami_lab.process import run
from hami_sdk import VERSION
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.reader import parse_device_config
from hami_sdk.service import lifecycle
from hami_sdk.service.settings import parse_settings
from hami_sdk.vendors.registry import Vendors
from tests.deploy.charts import CHARTS, EVERY_PLUGIN, container_of, nested, render, template

FILES = Path(CHARTS, "hami/files")
HAMI_ONLY = [
    (p, default, g["reason"])
    for g in yaml.safe_load((FILES / "hami-only.yaml").read_text())
    if not g.get("harmless")
    for p, default in g["defaults"].items()
]
SERVICES = sorted(chart.name.removeprefix("hami-") for chart in Path(CHARTS).glob("hami-*"))
OPERATORS = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]


def device_config(objects):
    return parse_device_config(objects["ConfigMap", "hami-scheduler-device"]["data"]["device-config.yaml"].encode())


def extenders(objects):
    return yaml.safe_load(objects["ConfigMap", "hami-kube-scheduler"]["data"]["config.yaml"])["extenders"]


def settings_of(workload, monkeypatch):
    """As the service itself reads its flags."""
    container = container_of(workload)
    main = importlib.import_module(f"hami_{container['name'].replace('-', '_')}.main")
    found = []
    # The node agent imports `run` only when it starts.
    monkeypatch.setattr(
        main if hasattr(main, "run") else lifecycle,
        "run",
        lambda name, shape, *_, **__: found.append(parse_settings(shape, name, container["args"])),
    )
    main.main()
    return found[0]


async def test_the_generated_files_and_the_versions_are_up_to_date():
    await run(sys.executable, "scripts/generate_chart_files.py", "--check")
    assert {yaml.safe_load(file.read_text())["appVersion"] for file in Path(CHARTS).glob("*/Chart.yaml")} == {VERSION}


async def test_rendering_twice_gives_the_same_bytes_and_no_secret():
    values = EVERY_PLUGIN | {"prometheus": {"enabled": True}, "grafana": {"enabled": True}}
    assert await template(values, *OPERATORS) == await template(values, *OPERATORS)
    assert "Secret" not in {kind for kind, _ in await render(values)}


async def test_the_services_own_charts_together_with_the_rest_of_the_umbrella_make_the_whole():
    parts = [await render(EVERY_PLUGIN | {"separateReleases": SERVICES})]
    parts += [await render(EVERY_PLUGIN, chart=f"hami-{service}") for service in SERVICES]

    names = [name for part in parts for name in part if not name[1].endswith("-device-config")]
    assert sorted(names) == sorted(await render(EVERY_PLUGIN))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"scheduler": {"replica": 3}}, "'replica' not allowed"),
        ({"devicePlugin": {"deviceSplitCount": "ten"}}, "/devicePlugin/deviceSplitCount"),
        ({"scheduler": {"defaultSchedulerPolicy": {"nodeSchedulerPolicy": "binpak"}}}, "must be one of 'binpack'"),
        ({"devices": {"ascend": {"deviceCoreScaling": 0.5}}}, "/devices/ascend/deviceCoreScaling"),
        ({"devices": {"ascend": {"devicePlugin": True}}}, "needs devices.ascend.enabled"),
        ({"devicePlugin": {"monitor": {"ctrPath": "/elsewhere"}}}, "always /usr/local/vgpu/containers"),
        ({"device-config": {"content": "nvidia: [1"}}, "device-config.content is not YAML"),
    ],
)
async def test_a_wrong_value_is_an_error_that_names_it(values, cause):
    with pytest.raises(LabError, match=re.escape(cause)):
        await template(values)


@pytest.mark.parametrize(("path", "default", "reason"), HAMI_ONLY, ids=[path for path, *_ in HAMI_ONLY])
async def test_a_value_that_only_hami_has_does_nothing_at_its_default_and_is_otherwise_refused(path, default, reason):
    assert await template(nested(path, default)) == await template()
    other = {dict: {"tag": "other"}, list: ["other"], bool: True, int: 1, str: "other"}[type(default)]
    with pytest.raises(LabError, match=re.escape(f"{path} is not supported: {reason}")):
        await template(nested(path, other))


async def test_the_device_config_is_hamis_but_for_what_the_values_change():
    assert device_config(await render({"scheduler": {"overwriteEnv": "false"}})) == DEFAULT_CONFIG

    ascend = {"deviceCoreScaling": 1.5, "runtimeClassName": "ascend"}
    plugin = {"deviceMemoryScaling": 1.5, "preConfiguredDeviceMemory": 2000000}
    config = device_config(
        await render({"devicePlugin": plugin, "devices": {"ascend": ascend, "biren": {"enabled": False}}})
    )
    nvidia, chip = config.nvidia, config.vnpus.configs[0]
    assert (nvidia.overwrite_env, nvidia.device_memory_scaling, nvidia.pre_configured_device_memory) == (
        True,
        1.5,
        2000000,
    )
    assert (config.vnpus.device_core_scaling, chip.runtime_class_name, chip.overwrite_env) == (1.5, "ascend", True)
    assert config.biren is None


OLD_ASCEND = "vnpus:\n- {chipName: X, commonWord: X, resourceName: huawei.com/X, memoryAllocatable: 1}"


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        {},
        {"resourceMem": "example.com/memory", "mluResourceName": "example.com/mlu"},
        {"device-config": {"content": "nvidia: {resourcePriorityName: ''}\nenflame: {}\nremotegpu: {}\namd:"}},
        {"dcuResourceMem": "example.com/memory", "dcuResourceCores": ""},
        {"device-config": {"content": "hygon: {resourceCountName: example.com/card, resourcePrefix: hcu}"}},
        {"device-config": {"content": "hygon: {resourceCountName: hygon.com/hcunum, resourceCoreName: a.io/cores}"}},
        {"device-config": {"content": f"hygon: {{}}\n{OLD_ASCEND}"}},
    ],
)
async def test_kube_scheduler_and_the_webhook_get_the_resources_of_the_device_config(values, optional):
    objects = await render(values | {"devices": {"ascend": {"enabled": optional}, "iluvatar": {"enabled": optional}}})
    vendors = Vendors(device_config(objects), ascend=optional, iluvatar=optional)

    managed = [{"name": name, "ignoredByScheduler": True} for name in sorted(vendors.managed_resources)]
    assert extenders(objects)[0]["managedResources"] == managed
    conditions = objects["MutatingWebhookConfiguration", "hami-webhook"]["webhooks"][0]["matchConditions"]
    assert json.dumps(sorted(vendors.by_resource), separators=(",", ":")) in conditions[-1]["expression"]


async def test_under_least_waste_the_filter_gets_every_pod():
    listed = extenders(await render(nested("scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy", "least-waste")))
    assert [("filterVerb" in each, "managedResources" in each) for each in listed] == [
        (True, False),
        (False, True),
        (False, False),
    ]


async def test_every_service_accepts_the_flags_that_its_chart_gives_it(monkeypatch):
    values = EVERY_PLUGIN | {
        "scheduler": {
            "nodeLabelSelector": {"gpu": "on", "pool": "a"},
            "preemption": {"mode": False},
            "kubeTimeout": 7,
            "nodeLockRetryTimeout": 0,
            "extender": {"extraArgs": ["--debug", "-v=4", "--node-lock-retry-timeout=9s"]},
        },
        "global": {"gpuHookPath": "/var/lib/hami"},
        "devicePlugin": {"deviceListStrategy": "cdi-cri", "gdsEnabled": True, "disablecorelimit": "true"},
    }
    objects = await render(values)
    workloads = {
        name.removeprefix("hami-"): each
        for (kind, name), each in objects.items()
        if kind in ("Deployment", "DaemonSet")
    }
    settings = {service: settings_of(workloads[service], monkeypatch) for service in SERVICES}

    placer, nvidia = settings["scheduler-filter"], settings["device-plugin-nvidia"]
    assert (placer.node_label_selector, placer.preemption, placer.debug) == ("gpu=on,pool=a", "off", True)
    assert placer.admission_config == settings["webhook"].admission_config
    assert settings["binder"].node_lock_retry_timeout == 9
    assert nvidia.limiter_folder == settings["node-agent"].limiter_folder == Path("/var/lib/hami/vgpu")
    assert (nvidia.device_list_strategy, nvidia.extras, nvidia.disable_core_limit) == (["cdi-cri"], ["gds"], True)


async def test_the_node_agent_serves_usage_on_the_port_that_the_filter_looks_for(monkeypatch):
    agent = (await render())["DaemonSet", "hami-node-agent"]
    ports = {port["name"]: port["containerPort"] for port in container_of(agent)["ports"]}
    assert settings_of(agent, monkeypatch).usage_bind == f":{ports['usage']}"


async def test_the_metrics_services_have_hamis_names_labels_and_ports():
    objects = await render({part: {"service": {"type": "NodePort"}} for part in ("scheduler", "devicePlugin")})
    for name, component, port in (
        ("hami-scheduler", "hami-scheduler", {"name": "monitor", "port": 31993, "targetPort": 9395}),
        (
            "hami-device-plugin-monitor",
            "hami-device-plugin",
            {"name": "monitorport", "port": 31992, "targetPort": 9394},
        ),
    ):
        assert objects["Service", name]["metadata"]["labels"]["app.kubernetes.io/component"] == component
        assert objects["Service", name]["spec"]["ports"] == [port | {"nodePort": port["port"]}]


@pytest.mark.parametrize(
    ("scheduler", "kinds"),
    [({"certManager": {"enabled": True}}, {"Certificate"}), ({"patch": {"enabled": False}}, set())],
)
async def test_with_certificates_from_elsewhere_the_certifier_can_write_no_secret(scheduler, kinds):
    objects = await render({"scheduler": scheduler, "certificates": {"secretNames": {"binder": "ours"}}})

    assert {kind for kind, _ in objects} & {"Secret", "Certificate"} == kinds
    assert "ours" in (rule := objects["Role", "hami-certifier"]["rules"][0])["resourceNames"]
    assert rule["verbs"] == ["get", "list", "watch"]
    assert [each["resources"] for each in objects["Role", "hami-certifier"]["rules"][1:]] == [["deployments"]]
    assert (
        objects["Deployment", "hami-binder"]["spec"]["template"]["spec"]["volumes"][-1]["secret"]["secretName"]
        == "ours"
    )


def test_each_alert_links_a_runbook_and_every_query_names_metrics_that_the_docs_list():
    rules = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
    for rule in rules:
        assert rule["annotations"]["runbook_url"] == f"docs/runbooks.md#{rule['alert'].lower()}"
        assert f"\n## {rule['alert']}\n" in Path("docs/runbooks.md").read_text()

    panels = json.loads((FILES / "dashboard.json").read_text())["panels"]
    queries = " ".join(each["expr"] for each in [*rules, *(target for panel in panels for target in panel["targets"])])
    names = {re.sub("_seconds_(bucket|count)$", "_seconds", name) for name in re.findall(r"hami_\w+", queries)}
    assert names <= set(re.findall(r"hami_\w+", Path("docs/observability.md").read_text()))


@pytest.mark.parametrize(("release", "published"), [("1.30.14-gke.1", True), ("1.31.0", False)])
async def test_capacity_is_published_where_the_kubelet_needs_it_for_init_containers(release, published):
    objects = await render({}, f"--kube-version={release}")
    assert ("publish-capacity=true" in str(container_of(objects["DaemonSet", "hami-node-agent"])).lower()) == published
    for kind, name in ("ClusterRole", "hami-node-agent"), ("ValidatingAdmissionPolicy", "hami-grants"):
        assert ("nodes/status" in str(objects[kind, name])) == published


@pytest.mark.parametrize(
    ("defrag", "may_evict"),
    [
        ({}, False),
        ({"mode": "move", "maxAtOnce": 3}, True),
        ({"onRequest": True}, True),
        ({"drainFailedCards": True}, True),
        ({"mode": False, "onRequest": True}, False),
    ],
)
async def test_the_filter_may_evict_for_moves_only_where_they_are_turned_on(defrag, may_evict):
    objects = await render({"scheduler": {"defrag": defrag, "reclaim": False}, "usage": {"enabled": False}})
    rules = objects["ClusterRole", "hami-scheduler-filter"]["rules"]
    assert any("pods/eviction" in rule["resources"] for rule in rules) == may_evict
    assert ("ConfigMap", "hami-scheduler-filter-moves") in objects
    assert not any("aggregate" in label for label in objects["ClusterRole", "hami-mover"]["metadata"]["labels"])
