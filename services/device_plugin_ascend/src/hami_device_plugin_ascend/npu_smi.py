"""Huawei's program npu-smi, for what its library cannot do."""

import os
import shutil
import subprocess

from hami_device_plugin_ascend.settings import AscendSettings
from hami_sdk.model.errors import HamiError

_TIMEOUT = 10


def run_npu_smi(settings: AscendSettings, arguments: str) -> str:
    """Answers yes to any question, and returns the output on one line. Raises HamiError."""
    folders = os.pathsep.join([f"{settings.driver_root}/tools", "/usr/local/sbin", *os.get_exec_path()])
    if (program := shutil.which(settings.npu_smi or "npu-smi", path=folders)) is None:
        raise HamiError("there is no npu-smi here")
    try:
        command = [program, *arguments.split()]
        done = subprocess.run(command, input=b"Y\n", capture_output=True, timeout=_TIMEOUT, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise HamiError(str(error)) from error
    output = " ".join((done.stdout + done.stderr).decode(errors="replace").split())
    if done.returncode:
        raise HamiError(output[-200:])
    return output
