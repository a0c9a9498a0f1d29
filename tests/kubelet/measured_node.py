"""A real kubelet whose NVIDIA plugin reads the stand-in NVML, which lists real processes.

The lab's runtime makes no cgroups. So each container's process is moved into a cgroup that is named as a kubelet with
the systemd driver names it. These lie below this process's cgroup, have no controllers, and are removed at the end.
"""

import shutil
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hami_lab import manifests
from hami_lab.machine.machine import open_machine, why_no_machine
from hami_lab.machine.runtime import Runtime
from hami_lab.nodes import add_nvidia_node
from hami_lab.nvidia import driver
from hami_lab.process import run
from hami_lab.scheduling import start_hami

_VERSION = "580.95.05"


def _own_cgroup():
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    root = next((fields[1] for fields in mounts if fields[2] == "cgroup2" and "rw" in fields[3].split(",")), None)
    return root and Path(root + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


def why_no_measured_node():
    if not shutil.which("cc"):
        return "the stand-in driver needs a C compiler"
    return why_no_machine() or (None if _own_cgroup() else "this needs a cgroup v2 hierarchy that can be written")


class _WithDriver(Runtime):
    async def write_files(self, files):
        await driver.install_driver(files, _VERSION)
        driver.make_device_nodes(files)


class MeasuredNode:
    def __init__(self, machine, hami, node):
        self.machine, self.cluster, self.hami, self.node = machine, machine.cluster, hami, node
        self._cgroups = _own_cgroup() / self.cluster.folder.name
        self._processes, self._uses = {}, {}  # By name, these have each one's card and pid, and its MiB and percent.

    async def create_pod(self, name, memory, card=0):
        annotations = {"nvidia.com/use-gpuuuid": driver.card_uuid(card)}
        await self.cluster.create(manifests.pod(name, manifests.nvidia(1, memory), annotations=annotations))

    async def until_running(self, name, card=0):
        pod = await self.cluster.until_pod(name, "Running", seconds=300)
        container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
        tasks = await self.machine.run("ctr", "--namespace=k8s.io", "tasks", "list")
        (pid,) = [line.split()[1] for line in tasks.splitlines() if line.startswith(container)]
        uid = pod["metadata"]["uid"].replace("-", "_")
        cgroup = self._cgroups / f"kubepods.slice/kubepods-besteffort-pod{uid}.slice/cri-containerd-{container}.scope"
        cgroup.mkdir(parents=True)
        (pid_namespace,) = [word for word in map(str, self.machine.enter) if word.startswith("--pid=")]
        await run("nsenter", pid_namespace, "sh", "-c", 'echo "$0" > "$1"', pid, cgroup / "cgroup.procs")
        self._processes[name] = card, pid

    async def start_foreign_process(self, name, card=0):
        process = await self.cluster.start(name, [*self.machine.enter, "sh", "-c", "echo $$; exec sleep inf"])
        self._processes[name] = card, await self.cluster.until(f"{name} to start", process.log)
        return process

    async def use(self, **uses):
        """Each process of those names now has that many MiB, and keeps its card that busy."""
        self._uses |= uses
        lines = "".join(" ".join(map(str, (*self._processes[name], *use))) + "\n" for name, use in self._uses.items())
        await self.machine.run("sh", "-c", "cat > /run/draft && mv /run/draft /run/stand-in-nvml", stdin=lines.encode())

    async def event(self, name, reason, seconds=90):
        async def recorded():
            return next((each["message"] for each in await self.cluster.events(name) if each["reason"] == reason), None)

        return await self.cluster.until(f"a {reason} event about {name}", recorded, seconds)

    def remove_cgroups(self):
        for folder in sorted((path for path in self._cgroups.rglob("*") if path.is_dir()), reverse=True):
            folder.rmdir()
        with suppress(FileNotFoundError):
            self._cgroups.rmdir()


@asynccontextmanager
async def open_measured_node(*filter_flags, plugin_flags=(), slots=10):
    async with open_machine(runtime=_WithDriver()) as machine:
        hami = await start_hami(machine.cluster, flags={"scheduler-filter": filter_flags})
        limiter = f"--limiter-source=/{driver.LIBRARY_FOLDER}/libcuda.so.{_VERSION}"  # Any library will do.
        config = machine.write("config.json", {"nodeconfig": [{"name": machine.name, "devicesplitcount": slots}]})
        plugin_flags = [limiter, f"--node-config-file={config}", *plugin_flags]
        agent_flags = [f"--filter-address={hami.filter_address}"]
        node = await add_nvidia_node(machine.cluster, machine, (), agent_flags=agent_flags, plugin_flags=plugin_flags)
        measured = MeasuredNode(machine, hami, node)
        try:
            yield measured
        finally:
            await machine.power_off()
            measured.remove_cgroups()
