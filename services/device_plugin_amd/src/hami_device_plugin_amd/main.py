"""The AMD device plugin's entry point."""

from hami_device_plugin_amd.driver import AmdDriver
from hami_device_plugin_amd.settings import AmdSettings
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.plugin import serve_plugin
from hami_sdk.service.lifecycle import Service, run


async def assemble(service: Service[AmdSettings]) -> None:
    if service.config.amd is None:
        raise ConfigError("the device config has no `amd` section")
    await serve_plugin(service, AmdDriver(service.settings, service.config.amd))


def main() -> None:
    run("hami-device-plugin-amd", AmdSettings, assemble)


if __name__ == "__main__":
    main()
