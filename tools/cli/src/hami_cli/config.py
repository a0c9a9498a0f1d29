"""`hami config`: what follows from a device-config.yaml."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from hami_sdk.vendors.registry import Vendors

app = typer.Typer(help="Print the default device config, or what follows from one.", no_args_is_help=True)

DeviceConfigFile = Annotated[
    str, typer.Option(metavar="FILE", help="A device-config.yaml, in place of the default one.", show_default=False)
]


def load_vendors(file: str, *, ascend: bool = True, iluvatar: bool = True) -> "Vendors":
    from hami_sdk.service.settings import load_device_config
    from hami_sdk.vendors.registry import Vendors

    return Vendors(load_device_config(file), ascend=ascend, iluvatar=iluvatar)


@app.command()
def managed_resources(
    device_config_file: DeviceConfigFile = "",
    enable_ascend: Annotated[bool, typer.Option("--enable-ascend", help="Include Ascend's.")] = False,
    enable_iluvatar: Annotated[bool, typer.Option("--enable-iluvatar", help="Include Iluvatar's.")] = False,
) -> None:
    """List the resources that kube-scheduler must leave to HAMi, one a line."""
    vendors = load_vendors(device_config_file, ascend=enable_ascend, iluvatar=enable_iluvatar)
    print(*vendors.managed_resources, sep="\n")


@app.command()
def defaults() -> None:
    """Print the device-config.yaml that applies when none is given."""
    import msgspec
    import yaml

    from hami_sdk.config.defaults import DEFAULT_CONFIG

    print(yaml.safe_dump(msgspec.json.decode(msgspec.json.encode(DEFAULT_CONFIG)), sort_keys=False), end="")
