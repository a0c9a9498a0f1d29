import json

import msgspec
import pytest

from hami_sdk.admission.admit import admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.service.http import decode_pod
from hami_webhook.json_patch import apply_patch
from tests.support.backends import BACKENDS, VENDORS
from tests.support.builders import pod_json


@pytest.mark.parametrize(
    ("before", "op", "path", "after"),
    [
        ({"a": [1, 2]}, "add", "/a/0", {"a": [0, 1, 2]}),
        ({"a": [1, 2]}, "add", "/a/-", {"a": [1, 2, 0]}),
        ({"a": [1, 2]}, "replace", "/a/1", {"a": [1, 0]}),
        ({"a": [1, 2]}, "remove", "/a/0", {"a": [2]}),
        ({"a": [{"b/~": 1}]}, "add", "/a/0/b~1~0", {"a": [{"b/~": 0}]}),
        ({"a": {"b": 1}}, "remove", "/a/b", {"a": {}}),
        ({"a": None}, "add", "/a/b/c", {"a": {"b": {"c": 0}}}),
    ],
)
def test_an_operation_changes_what_its_path_names(before, op, path, after):
    patched = apply_patch(msgspec.Raw(json.dumps(before)), [{"op": op, "path": path, "value": 0}])
    assert json.loads(patched) == after


def test_untouched_values_keep_their_bytes_and_the_patch_is_left_alone():
    patch = [{"op": "add", "path": "/b", "value": {}}, {"op": "add", "path": "/b/c", "value": 1}]
    assert apply_patch(msgspec.Raw(b'{"a":[1.50, "\\u003c"]}'), patch) == b'{"a":[1.50, "\\u003c"],"b":{"c":1}}'
    assert patch[0]["value"] == {}


@pytest.mark.parametrize("vendor", BACKENDS)
def test_the_patched_json_decodes_to_the_pod_that_admission_made(vendor):
    original = json.dumps(pod_json(BACKENDS[vendor].smallest(), {"cpu": 1})).encode()
    edit = PodEdit(decode_pod(original))
    admit(edit, VENDORS, AdmissionConfig())
    assert edit.patch
    assert decode_pod(apply_patch(msgspec.Raw(original), edit.patch)) == edit.pod
