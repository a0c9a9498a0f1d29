"""The Hygon device plugin's entry point."""

from hami_device_plugin_hygon.driver import HygonDriver
from hami_device_plugin_hygon.settings import HygonSettings
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.plugin import serve_plugin
from hami_sdk.service.lifecycle import Service, run


async def assemble(service: Service[HygonSettings]) -> None:
    if service.config.hygon is None:
        raise ConfigError("the device config has no `hygon` section")
    await serve_plugin(service, HygonDriver(service.settings, service.config.hygon))


def main() -> None:
    run("hami-device-plugin-hygon", HygonSettings, assemble)


if __name__ == "__main__":
    main()
