"""The AMD device plugin's entry point."""

from hami_device_plugin_amd.driver import AmdDriver
from hami_device_plugin_amd.settings import AmdSettings
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.plugin import serve_plugin
from hami_sdk.service.lifecycle import Service, run


def make_driver(settings: AmdSettings, config: DeviceConfig) -> AmdDriver:
    if config.amd is None:
        raise ConfigError("the device config has no `amd` section")
    return AmdDriver(settings, config.amd)


async def assemble(service: Service[AmdSettings]) -> None:
    await serve_plugin(service, make_driver(service.settings, service.config))


def main() -> None:
    run("hami-device-plugin-amd", AmdSettings, assemble, validate=make_driver)


if __name__ == "__main__":
    main()
