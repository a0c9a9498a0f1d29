from hami_sdk.model.errors import HamiError


class LabError(HamiError):
    """The lab could not be set up, one of its programs died, or something that was awaited did not happen."""
