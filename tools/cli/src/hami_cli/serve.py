import os
import sys
from pathlib import Path
from typing import NoReturn

from hami_sdk.model.errors import ConfigError

SERVICES = (
    "webhook",
    "scheduler-filter",
    "binder",
    "certifier",
    "node-agent",
    "device-plugin-nvidia",
    "device-plugin-ascend",
    "device-plugin-amd",
    "device-plugin-hygon",
)


def serve(service: str, flags: list[str]) -> NoReturn:
    """Replaces this process with the service's own executable, which is installed beside `hami`."""
    if service not in SERVICES:
        raise ConfigError(f"there is no service {service!r}; choose one of {', '.join(SERVICES)}")
    executable = Path(sys.argv[0]).resolve().with_name(f"hami-{service}")
    os.execv(executable, [str(executable), *flags])
