"""The simulated API server must answer as the real one does wherever the ledger depends on it."""

import json

import pytest

from hami_lab.manifests import pod
from hami_sdk.kube.api import ApiError, path_of
from tests.support.api_server import ApiServer, Link

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def transcript(api):
    path, lines = path_of("pods", "default", "a"), []

    async def attempt(what, method, url, body=None):
        try:
            answer = json.loads(await api.call(method, url, body))
        except ApiError as error:
            lines.append((what, error.status))
            return None
        lines.append((what, "ok"))
        return answer.get("metadata")

    def binding(**preconditions):
        return {"metadata": {"name": "a", "annotations": {"grant": "1"}, **preconditions}, "target": {"name": "n1"}}

    created = await attempt("create", "POST", path_of("pods", "default"), pod("a", annotations={"own": "1"}))
    uid, version = created["uid"], created["resourceVersion"]
    unchanged = await attempt("patch that changes nothing", "PATCH", path, {"metadata": {"annotations": {"own": "1"}}})
    await attempt("patch for another UID", "PATCH", path, {"metadata": {"uid": "other", "annotations": {"f": "1"}}})
    fenced = await attempt("fence", "PATCH", path, {"metadata": {"uid": uid, "annotations": {"f": "1"}}})
    await attempt("stale patch", "PATCH", path, {"metadata": {"resourceVersion": version, "annotations": {"f": "2"}}})
    await attempt("stale Binding", "POST", f"{path}/binding", binding(uid=uid, resourceVersion=version))
    await attempt("Binding for another UID", "POST", f"{path}/binding", binding(uid="other"))
    await attempt("Binding", "POST", f"{path}/binding", binding(uid=uid, resourceVersion=fenced["resourceVersion"]))
    await attempt("second Binding", "POST", f"{path}/binding", binding(uid=uid))
    await attempt("patch of no pod", "PATCH", path_of("pods", "default", "b"), {"metadata": {"uid": uid}})
    bound = await attempt("get", "GET", path)
    return lines, unchanged["resourceVersion"] == version, fenced["resourceVersion"] == version, bound["annotations"]


async def test_preconditions_and_bindings_work_alike(cluster):
    assert await transcript(Link(ApiServer())) == await transcript(cluster.api)
