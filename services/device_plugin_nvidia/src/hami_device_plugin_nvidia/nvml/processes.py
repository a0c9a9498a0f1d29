"""What each process uses of a card, as the driver counts it. No tenant can change these figures."""

from collections import defaultdict
from collections.abc import Collection
from statistics import fmean

import pynvml

from hami_device_plugin_nvidia.hardware import Gpu
from hami_device_plugin_nvidia.nvml.calls import Handle, optional
from hami_sdk.plugin.driver import CardUsage
from hami_sdk.plugin.processes import identify_process
from hami_sdk.proto.node_agent_pb2 import ProcessUsage

_MPS_SERVER = "nvidia-cuda-mps"  # Linux cuts a program's name to 15 characters.


class ProcessReader:
    """Lists each card's processes at each scan."""

    def __init__(self) -> None:
        self._newest_samples: dict[str, int] = {}  # For each card, this is the driver's time of the last one read.

    def read(self, gpu: Gpu, handle: Handle, live_pods: Collection[str]) -> CardUsage:
        """Returns the card's processes and how it is shared. It has no list if the driver gives none."""
        usage = CardUsage(sharing=CardUsage.SHARING_PARTITIONED if gpu.mig else CardUsage.SHARING_PLAIN)
        try:
            compute = pynvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)
            graphics = optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
            mps_clients = optional(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle) or []
            # Only the second version of this call says what the driver keeps for itself.
            memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        except pynvml.NVMLError:
            return usage
        # A process that computes and draws is in two lists, each time with all of its memory.
        memory_by_pid = {each.pid: each.usedGpuMemory for each in (*compute, *graphics, *mps_clients)}
        processes = [identify_process(pid, live_pods) for pid in memory_by_pid]
        has_mps = bool(mps_clients) or any(process.command == _MPS_SERVER for process in processes)
        if has_mps and not gpu.mig:
            usage.sharing = CardUsage.SHARING_SERVER
        # The server's figures may include its clients', so what it has itself is left to the rest below.
        processes = [process for process in processes if process.command != _MPS_SERVER]
        busy_by_pid = None if has_mps or gpu.mig else self._busy_percents(gpu.uuid, handle)
        for process in processes:
            if (used := memory_by_pid[process.pid]) is not None:
                process.memory_used_bytes = used
            if busy_by_pid is not None:
                process.busy_percent = busy_by_pid.get(process.pid, 0)
        # The driver hides processes outside our PID namespace, and their memory shows only in the card's total.
        in_use = memory.total - memory.reserved - memory.free if memory else 0
        if (rest := in_use - sum(process.memory_used_bytes for process in processes)) > 0:
            processes.append(ProcessUsage(memory_used_bytes=rest))
        usage.processes.SetInParent()
        usage.processes.items.extend(processes)
        return usage

    def _busy_percents(self, uuid: str, handle: Handle) -> dict[int, float] | None:
        """The driver has a sample only for a process that has worked. Returns None if the card takes no samples."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(handle, self._newest_samples.get(uuid, 0))
        except pynvml.NVMLError as error:
            return {} if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS) else None
        percents = defaultdict(list)
        for sample in samples:
            # A process that only encodes or decodes video is at work too.
            percents[sample.pid].append(min(max(sample.smUtil, sample.encUtil, sample.decUtil), 100))
            self._newest_samples[uuid] = max(sample.timeStamp, self._newest_samples.get(uuid, 0))
        return {pid: fmean(values) for pid, values in percents.items()}
