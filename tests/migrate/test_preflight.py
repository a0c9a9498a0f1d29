"""`hami preflight`, with the real Helm and the chart."""

import asyncio
import json
import os
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab.binaries import fetch_binaries
from hami_lab.manifests import container, nvidia, pod
from hami_lab.process import clean_environment
from hami_sdk.model.errors import HamiError
from tests.support.backends import BACKENDS
from tests.support.builders import nvidia_json

GRANT = "hami.io/vgpu-devices-allocated"
OPTED_OUT = {"hami.io/webhook": "ignore"}
SLICE = nvidia(1, 3000)
HELPER = container("block-cloud-metadata", securityContext={"privileged": True})


@pytest.fixture(scope="module")
def binaries():
    return asyncio.run(fetch_binaries())


@pytest.fixture
def preflight(tmp_path, monkeypatch, binaries):
    monkeypatch.setenv("PATH", f"{binaries}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", clean_environment()["PYTHONPATH"])  # It runs the services' own programs.

    def run(objects, values=None, *flags):
        """The exit status, and by subject the effects and the words."""
        (file := tmp_path / "values.yaml").write_text(yaml.safe_dump(values or {}))
        arguments = ["preflight", "--json", f"--values={file}", *(flags or ["-f", "-"])]
        result = CliRunner().invoke(app, arguments, input=json.dumps(objects), catch_exceptions=False)
        found = {}
        for each in json.loads(result.stdout)["findings"]:
            assert each["remedy"]
            found[each["subject"]] = found.get(each["subject"], "") + "{effect}: {problem} {remedy}\n".format(**each)
        return result.exit_code, found

    return run


def setting(name, value, limits=SLICE):
    return [container(limits=limits, env=[{"name": name, "value": value}])]


def running(name, slots, limits=SLICE, **fields):
    manifest = pod(name, limits, annotations={GRANT: slots}, nodeName="n1", schedulerName="hami-scheduler", **fields)
    manifest["metadata"]["uid"] = name
    return manifest


def without_values(found):
    return {subject: text for subject, text in found.items() if not subject.startswith("value ")}


def assert_says(found, expected):
    assert found.keys() == expected.keys()
    for subject, parts in expected.items():
        assert all(part in found[subject] for part in parts), found[subject]


def test_each_workload_that_would_be_treated_differently_is_named_once_and_the_remedies_work(preflight):
    template = pod("", containers=setting("CUDA_DISABLE_CONTROL", "true"), namespace="ml")
    replicas = [running(f"serve-6f-{i}", "", containers=template["spec"]["containers"], namespace="ml") for i in (1, 2)]
    for each in replicas:
        each["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "serve-6f", "controller": True}]
        each["metadata"]["labels"] = {"pod-template-hash": "6f"}
    mendable = [
        {"kind": "Deployment", "metadata": {"name": "serve", "namespace": "ml"}, "spec": {"template": template}},
        *replicas,
        pod("exporter", containers=setting("NVIDIA_VISIBLE_DEVICES", "all", None), namespace="ml"),
        pod("notebook", SLICE, initContainers=[HELPER], namespace="hub"),
        pod("elsewhere", SLICE, schedulerName="user-scheduler"),
    ]
    unaffected = [
        pod("plain", SLICE),
        pod("web"),
        pod("batch", SLICE, schedulerName="volcano"),
        pod("opted-out", nvidia(1, "4Gi"), labels=OPTED_OUT),
        {"kind": "Namespace", "metadata": {"name": "own-ways", "labels": OPTED_OUT}},
        pod("exempt", nvidia(1, "4Gi"), namespace="own-ways"),
        pod("done", nvidia(1, "4Gi")) | {"status": {"phase": "Succeeded"}},
    ]
    broken = [pod("bytes", nvidia(1, "4Gi")), pod("beside-us", SLICE, namespace="kube-system")]

    status, found = preflight(mendable + unaffected + broken)
    assert status == 1
    assert found["Deployment ml/serve"].count("\n") == 1
    expected = {
        "Deployment ml/serve": ["refused", "CUDA_DISABLE_CONTROL", "add ml to trustedNamespaces"],
        "Pod ml/exporter": ["changed", "no longer see"],
        "Pod hub/notebook": ["refused", "Add hub to privilegedHelperNamespaces"],
        "Pod default/elsewhere": ["changed", "scheduler.takeOverSchedulers"],
        "Pod default/bytes": ["refused", "write 4096"],
        "Pod kube-system/beside-us": ["refused", "set its schedulerName"],
    }
    assert_says(without_values(found), expected)

    mended = {"trustedNamespaces": ["ml"], "privilegedHelperNamespaces": ["hub"]}
    status, found = preflight(mendable + unaffected, mended | {"scheduler": {"takeOverSchedulers": ["user-scheduler"]}})
    assert (status, without_values(found)) == (0, {})


def test_every_refused_value_is_listed_and_the_rest_still_count(preflight):
    values = {
        "resourceMem": "example.com/memory",
        "podSecurityPolicy": {"enabled": True},
        "mockDevicePlugin": {"enabled": True, "image": {"tag": "1.0.1"}},
        "scheduler": {
            "replica": 3,
            "overwriteEnv": "false",
            "extender": {"extraArgs": ["--profiling", "--kube-qps=9"]},
        },
        "devicePlugin": {"migStrategy": "some", "service": {"type": "NodePort"}},
        "device-config": {"content": "nvidia: {defaultMemroy: 1}"},
    }
    status, found = preflight([pod("renamed", {"nvidia.com/gpu": 1, "example.com/memory": "1Ei"})], values)

    assert status == 1
    assert "--kube-qps" not in found["value scheduler.extender.extraArgs"]
    assert_says(
        found,
        {
            "value podSecurityPolicy.enabled": ["refused", "1.25"],
            "value mockDevicePlugin.enabled": ["refused", "simulatedCards"],
            "value scheduler.replica": ["refused", "no such value"],
            "value scheduler.extender.extraArgs": ["refused", "--profiling"],
            "value devicePlugin.migStrategy": ["refused", "'single'"],
            "value device-config.content": ["refused", "defaultMemroy"],
            "value scheduler.admissionWebhook.failurePolicy": ["changed", "Ignore"],
            "value scheduler.admissionWebhook.reinvocationPolicy": ["changed"],
            "value scheduler.service.type": ["changed"],
            "value scheduler.kubeScheduler.image.registry": ["changed"],
            "Pod default/renamed": ["refused", "example.com/memory"],
        },
    )


def refusals(found):
    return {subject: text for subject, text in found.items() if text.startswith("refused")}


def test_values_of_earlier_releases_are_named_with_their_new_names_and_the_sound_ones_still_count(preflight):
    values = {
        "version": "v2.5.0",
        "trustedNamespaces": [7, "ml"],
        "scheduler": {
            "defaultMem": 0,
            "replicas": "some",
            "kubeScheduler": {"image": "example.com/kube-scheduler", "enabeld": True},
            "customWebhook": {"whitelistNamespaces": ["old"]},
        },
        "devicePlugin": {"nvidianodeSelector": {"a": "b"}, "monitor": {"ctrPath": "/elsewhere"}},
    }
    pods = [pod("exempt", nvidia(1, "4Gi"), namespace="old")]
    pods += [pod("trusted", containers=setting("CUDA_DISABLE_CONTROL", "true"), namespace="ml")]
    expected = {
        "value version": ["global.imageTag"],
        "value trustedNamespaces.0": ["want string"],
        "value scheduler.defaultMem": ["nvidia.defaultMemory"],
        "value scheduler.replicas": ["want integer"],
        "value scheduler.kubeScheduler.image": ["scheduler.kubeScheduler.image.registry"],
        "value scheduler.kubeScheduler.enabeld": ["Did you mean enabled?"],
        "value scheduler.customWebhook.whitelistNamespaces": ["scheduler.admissionWebhook.whitelistNamespaces"],
        "value devicePlugin.nvidianodeSelector": ["devicePlugin.nvidiaNodeSelector"],
        "value devicePlugin.monitor.ctrPath": ["not supported"],
    }
    assert_says(refusals(preflight(pods, values)[1]), expected)


@pytest.mark.parametrize("key", ["hami", "sharing"])
def test_our_values_are_found_inside_a_parent_charts(preflight, key):
    ours = {"enabled": True, "resourceMem": "example.com/memory", "scheduler": {"replica": 3}}
    values = {key: ours, "global": {"domain": "example.com"}, "gpu-operator": {"devicePlugin": {}, "driver": {}}}
    _, found = preflight([pod("renamed", {"nvidia.com/gpu": 1, "example.com/memory": "1Ei"})], values)
    assert refusals(found).keys() == {f"value {key}.scheduler.replica", "Pod default/renamed"}


def test_each_service_reads_its_own_flags_and_files(preflight):
    values = {
        "binder": {"extraArgs": ["--node-lock-timeout=soon"]},
        "devicePlugin": {
            "extraArgs": ["-v=4", "--device-split-count=4"],
            "nodeConfiguration": {"config": '{"nodeconfig": [{"name": "n1", "devicesplitcuont": 4}]}'},
            "monitor": {"extraEnvs": {"HAMI_FEEDBACK_INTERVAL": "0"}},
        },
    }
    status, found = preflight([pod("p")], values)
    expected = {
        "value binder.extraArgs": ["'soon'"],
        "value devicePlugin.extraArgs": ["no flag --device-split-count"],
        "value devicePlugin.nodeConfiguration.config": ["devicesplitcuont"],
        "Service node-agent": ["--feedback-interval"],
    }
    assert status == 1
    assert_says(refusals(found), expected)


def test_a_node_config_of_the_operators_own_is_read_or_said_to_be_missing(preflight):
    values = {"devicePlugin": {"migStrategy": "single", "nodeConfiguration": {"externalConfigName": "mine"}}}
    data = {"config.json": '{"nodeconfig": [{"name": "n1", "operatingmode": "mig"}]}'}
    _, found = preflight([{"kind": "ConfigMap", "metadata": {"name": "mine"}, "data": data}], values)
    assert_says(without_values(found), {"ConfigMap mine": ["refused", "operatingmode mig"]})
    assert_says(without_values(preflight([pod("p")], values)[1]), {"ConfigMap mine": ["not checked"]})


def test_custom_kinds_earlier_nodes_and_names_that_match_nothing_are_reported(preflight):
    annotations = {
        "hami.io/node-nvidia-register": "GPU-1,10,15360,100,NVIDIA-Tesla T4,0,true,0,hami-core:",
        "hami.io/device-cordon": "GPU-9",
    }
    predictor = {"containers": setting("CUDA_DEVICE_SM_LIMIT", "100")}
    objects = [
        {"kind": "Node", **nvidia_json("n1", annotations=annotations)},
        {"kind": "InferenceService", "metadata": {"name": "chat"}, "spec": {"predictor": predictor}},
        {"kind": "SparkApplication", "metadata": {"name": "etl"}, "spec": {"gpu": {"name": "nvidia.com/gpu"}}},
        pod("picky", SLICE, annotations={"nvidia.com/use-gputype": "V100"}),
    ]
    expected = {
        "Node n1": ["refused", "v2.7 or earlier", "warning", "'GPU-9'"],
        "InferenceService default/chat": ["refused", "CUDA_DEVICE_SM_LIMIT"],
        "standard input": ["not checked", "SparkApplication etl"],
        "Pod default/picky": ["warning", "'V100'", "Tesla T4"],
    }
    assert_says(without_values(preflight(objects)[1]), expected)


def test_running_pods_are_booked_as_the_filter_would_and_hand_edits_are_noticed(preflight):
    def config_map(name, data):
        return {"kind": "ConfigMap", "metadata": {"name": name}, "data": data}

    hami = pod(
        "hami", namespace="gpu", labels={"app.kubernetes.io/component": "hami-scheduler"}, serviceAccountName="s"
    )
    objects = [
        {"kind": "Node", **nvidia_json("n1", 1)},
        running("shifted", "n1-0,NVIDIA,30000,0:;", nvidia(1, 30000), initContainers=[container("fetch")]),
        running("let-in", "n1-0,NVIDIA,30000,0:;", nvidia(1, 30000)),
        running("garbled", "n1-0,NVIDIA,-5,0:;"),
        hami,
        config_map("hami-scheduler-device", {"device-config.yaml": "nvidia: {defaultMemory: 2000}"}),
        config_map("hami-device-plugin", {"config.json": '{"nodeconfig": [{"name": "n1", "devicesplitcount": 20}]}'}),
    ]
    assert_says(
        without_values(preflight(objects)[1]),
        {
            "Pod default/shifted": ["changed", "charged more"],
            "Node n1": ["changed", "60000 of 40960 MiB"],
            "Pod default/garbled": ["refused", "closes n1"],
            "ServiceAccount gpu:s": ["refused", "admissionPolicy.presets.hami"],
            "ConfigMap hami-scheduler-device": ["changed", "nvidia.defaultMemory"],
            "ConfigMap hami-device-plugin": ["changed", "would be lost"],
        },
    )


@pytest.mark.parametrize(
    ("objects", "values", "flags", "cause"),
    [
        ([], {}, [], "no Kubernetes object"),
        ([pod("p")], pod("p"), [], "not a values file"),
        ([pod("p")], {}, ["-f", "-", "--chart=docs"], "not our chart"),
    ],
)
def test_wrong_input_is_an_error_that_names_the_cause(preflight, objects, values, flags, cause):
    with pytest.raises(HamiError, match=cause):
        preflight(objects, values, *flags)


async def add_scaled_down_inference_service(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "serving.kserve.io",
        "scope": "Namespaced",
        "names": {"kind": "InferenceService", "plural": "inferenceservices"},
        "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
    }
    name = "inferenceservices.serving.kserve.io"
    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    await cluster.create(definition | {"metadata": {"name": name}})
    await cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    service = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    predictor = {"minReplicas": 0, "containers": [container(limits=nvidia(1, "2Gi"))]}
    await cluster.create(
        service | {"metadata": {"name": "idle", "namespace": "default"}, "spec": {"predictor": predictor}}
    )


@pytest.mark.asyncio(loop_scope="module")
async def test_a_live_cluster_is_read_with_the_right_to_list_and_its_other_writers_of_grants_are_found(
    cluster, preflight
):
    await cluster.create(pod("bytes", nvidia(1, "4Gi")))
    await cluster.create(pod("placed", SLICE))
    await cluster.kubectl("annotate", "pod", "placed", f"{GRANT}=x", "--field-manager=own-scheduler")
    await add_scaled_down_inference_service(cluster)
    await cluster.kubectl("create", "clusterrole", "lister", "--verb=list", "--resource=*.*")
    await cluster.kubectl(
        "create", "clusterrolebinding", "lister", "--clusterrole=lister", "--serviceaccount=default:default"
    )
    token = await cluster.kubectl("create", "token", "default")

    kubeconfig = cluster.write_kubeconfig("lister", token=token.strip())
    _, found = await asyncio.to_thread(preflight, [], {}, f"--kubeconfig={kubeconfig}")
    expected = {"Pod default/bytes": ["write 4096"], "Program own-scheduler": [GRANT, "admissionPolicy.schedulers"]}
    expected["InferenceService default/idle"] = ["write 2048"]
    assert_says(without_values(found), expected)


def test_what_differs_from_hami_v2_11_is_named_where_it_is_used(preflight):
    entries = [
        {"name": "a", "operatingmode": "mig", "reportnodecapacity": True},
        {"name": "b", "operatingMode": "remote"},
    ]
    values = {
        "scheduler": {"extenderPort": 9000, "kubeQPS": "", "service": {"httpTargetPort": 9443}},
        "devicePlugin": {"deviceSplitCount": 20, "nodeConfiguration": {"config": json.dumps({"nodeconfig": entries})}},
        "devices": {
            "nvidia": {"deviceSplitCount": 10, "limitDelivery": "env", "defaultMemroy": 1},
            "hygon": {"devicePlugin": True},
            "ascend": {"enabled": True, "devicePlugin": True, "hamiVnpuMode": "enpu"},
        },
    }
    hamis = {"kind": "ConfigMap", "metadata": {"name": "any", "labels": {"helm.sh/chart": "hami-2.11.0"}}}
    hcus = {"kind": "Node", **BACKENDS["HCU"].node("n1", 1)}
    status, found = preflight([hamis, hcus, pod("p", annotations={"hami.io/overwrite-env": "false"})], values)

    assert status == 1
    expected = {
        "value scheduler.extenderPort": ["changed", "no effect"],
        "value devicePlugin.deviceSplitCount": ["refused", "devices.nvidia.deviceSplitCount is 10"],
        "value devices.nvidia.defaultMemroy": ["refused", "Did you mean defaultMemory?"],
        "value devices.nvidia.limitDelivery": ["changed"],
        "value devices.nvidia.adoptExistingMIGInstances": ["changed", "destroy"],
        "value devices.ascend.deviceSplitCount": ["changed", "10"],
        "value devices.hygon.resourcePrefix": ["refused", "hcu"],
        "value devicePlugin.nodeConfiguration": ["reportnodecapacity", "Lupine"],
        "value devicePlugin.passDeviceSpecsEnabled": ["changed"],
        "value global.imageTag": ["changed"],
        "Pod default/p": ["changed", "hami.io/overwrite-env"],
    }
    for_any_release = preflight([pod("p")], {})[1]
    assert_says({subject: text for subject, text in found.items() if subject not in for_any_release}, expected)


def test_a_device_config_in_v2_11s_words_is_no_edit_by_hand(preflight):
    config = yaml.safe_load(Path("deploy/charts/hami/files/device-config.yaml").read_text())
    config["hygon"] = {"resourceCountName": "hygon.com/hcunum", "resourceMemoryName": "hygon.com/hcumem"}
    config["vnpus"] |= {"hamiVnpuMode": "template", "deviceSplitCount": 10, "overwriteEnv": False}
    config["nvidia"]["migProfileAllowlist"] = [{"models": ["B200"], "profiles": ["1g.23gb"]}]
    live = {"kind": "ConfigMap", "metadata": {"name": "hami-scheduler-device"}}
    assert without_values(preflight([live | {"data": {"device-config.yaml": json.dumps(config)}}])[1]) == {}
