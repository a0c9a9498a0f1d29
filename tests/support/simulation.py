"""Inputs for the tests of `hami simulate`."""

from tests.support.builders import gpu, nvidia_json, pod_json

NODES = "sn,cpu_milli,memory_mib,gpu,model\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"
ONE_CARD = NODES + "a,8000,32768,1,T4\n"
SHEET = PODS + "p,4000,16384,1,600,T4,0,10\nq,4000,16384,1,600,,5,20\n"


def column(result, name):
    return [placement[name] for placement in result["placements"]]


def node(*arguments, **fields):
    return {"kind": "Node", **nvidia_json(*arguments, **fields)}


def pod(*containers, at=None, lasts=None, **fields):
    times = {"hami.io/simulate-arrival": at, "hami.io/simulate-duration": lasts}
    annotations = {key: str(value) for key, value in times.items() if value is not None} | fields.pop("annotations", {})
    return {"kind": "Pod", **pod_json(*containers, annotations=annotations, **fields)}


def dump():
    grant = {"hami.io/vgpu-devices-allocated": "b-0,NVIDIA,30000,0:;"}
    running = pod(gpu(1, 30000), name="old", annotations=grant, nodeName="b", schedulerName="hami-scheduler")
    return [node("a", 1), node("b", 1), running, pod({"cpu": 1}, name="daemon", nodeName="b")]


def deployment(replicas, limits):
    template = {"spec": pod_json(limits)["spec"]}
    return {"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": replicas, "template": template}}
