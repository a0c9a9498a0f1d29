from hami_device_plugin_nvidia.driver import NvidiaDriver
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_device_plugin_nvidia.volcano import read_section
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.plugin import serve_plugin
from hami_sdk.service.lifecycle import Service, run


def make_driver(settings: NvidiaSettings, config: DeviceConfig) -> NvidiaDriver:
    if settings.volcano_config_file and not settings.volcano:
        raise ConfigError("--volcano-config-file needs --volcano")
    nvidia = read_section(settings.volcano_config_file) if settings.volcano_config_file else config.nvidia
    if nvidia is None:
        raise ConfigError("the device config has no `nvidia` section")
    return NvidiaDriver(settings, nvidia)


def validate(settings: NvidiaSettings, config: DeviceConfig) -> None:
    make_driver(settings, config).validate_node_configs()


async def assemble(service: Service[NvidiaSettings]) -> None:
    await serve_plugin(service, make_driver(service.settings, service.config))


def main() -> None:
    run("hami-device-plugin-nvidia", NvidiaSettings, assemble, validate)


if __name__ == "__main__":
    main()
