"""The Hygon device plugin's entry point."""

from hami_device_plugin_hygon.driver import HygonDriver
from hami_device_plugin_hygon.settings import HygonSettings
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.plugin import serve_plugin
from hami_sdk.service.lifecycle import Service, run


def make_driver(settings: HygonSettings, config: DeviceConfig) -> HygonDriver:
    if config.hygon is None:
        raise ConfigError("the device config has no `hygon` section")
    return HygonDriver(settings, config.hygon)


async def assemble(service: Service[HygonSettings]) -> None:
    await serve_plugin(service, make_driver(service.settings, service.config))


def main() -> None:
    run("hami-device-plugin-hygon", HygonSettings, assemble, validate=make_driver)


if __name__ == "__main__":
    main()
