class HamiError(Exception):
    """A fault with a cause that a user can act on. It is shown as its message, without a traceback."""


class ConfigError(HamiError):
    """A flag or a configuration file is wrong."""


class WireError(HamiError):
    """An annotation does not follow its format."""


class ErrInvalidDeviceRequest(HamiError):
    """A pod asks for devices in a way that can never be granted. It must not run as a pod without devices."""

    def __str__(self) -> str:
        return f"ErrInvalidDeviceRequest: {super().__str__()}"
