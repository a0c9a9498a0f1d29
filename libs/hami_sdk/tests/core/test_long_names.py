"""Names of the greatest legal length, where Kubernetes has less room."""

import re

import pytest

from hami_sdk.wire.names import as_label_value
from hami_sdk.wire.slices import slice_name

PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def long_names(separator):
    """A separator stands at each place where a name may be cut. The names differ in their last character too."""
    return [f"{'a' * at}{separator}{'b' * (251 - at)}{last}" for at in range(1, 251) for last in "01"]


@pytest.mark.parametrize("separator", ".-")
def test_long_names_make_legal_and_distinct_label_values(separator):
    values = {as_label_value(name) for name in long_names(separator)}
    assert len(values) == len(long_names(separator))
    assert all(re.fullmatch("[a-z0-9][-.a-z0-9]{0,61}[a-z0-9]", value) for value in values)
    assert as_label_value("n" * 63) == "n" * 63


@pytest.mark.parametrize("separator", ".-")
def test_long_node_names_make_legal_and_distinct_names_of_resource_slices(separator):
    names = {slice_name(node, "d" * 63) for node in long_names(separator)}
    assert len(names) == len(long_names(separator))
    assert all(len(name) <= 253 and re.fullmatch(rf"{PART}(\.{PART})*", name) for name in names)
