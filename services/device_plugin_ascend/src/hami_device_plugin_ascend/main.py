"""The Ascend device plugin's entry point."""

from hami_device_plugin_ascend.driver import AscendDriver
from hami_device_plugin_ascend.metrics import SliceMetrics
from hami_device_plugin_ascend.settings import AscendSettings
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.plugin import serve_plugin
from hami_sdk.service.lifecycle import Service, run


def make_driver(settings: AscendSettings, config: DeviceConfig) -> AscendDriver:
    if config.vnpus is None:
        raise ConfigError("the device config has no `vnpus` section")
    return AscendDriver(settings, config.vnpus)


async def assemble(service: Service[AscendSettings]) -> None:
    driver = make_driver(service.settings, service.config)
    service.metrics.register(SliceMetrics(driver.soft))
    await serve_plugin(service, driver)


def main() -> None:
    run("hami-device-plugin-ascend", AscendSettings, assemble, validate=make_driver)


if __name__ == "__main__":
    main()
