"""The ways to slice an Ascend NPU, in the spellings that HAMi accepts."""

TEMPLATE, SOFT, ENPU = "template", "hami-core", "enpu"
ENPU_POLICIES = ("fixed-share", "elastic", "best-effort")  # ENPU's runtime numbers them from 1.

_MODES = {"": "", TEMPLATE: TEMPLATE, SOFT: SOFT, "hamicore": SOFT, ENPU: ENPU}
_POLICIES = {
    spelling: policy
    for policy, others in zip(ENPU_POLICIES, ("1 fixed fixed_share", "2", "3 besteffort best_effort"), strict=True)
    for spelling in (policy, *others.split())
}


def read_vnpu_mode(text: str, key: str) -> str:
    """Reads the mode in a configuration, where it may be empty. Raises ValueError, which names the key."""
    if (mode := _MODES.get(text.strip().lower())) is None:
        raise ValueError(f"{key} must be {TEMPLATE}, {SOFT} or {ENPU}, not {text[:40]!r}")
    return mode


def read_enpu_policy(text: str) -> str:
    """Returns one of ENPU_POLICIES, or an empty string if the text names none."""
    return _POLICIES.get(text.strip().lower(), "")
