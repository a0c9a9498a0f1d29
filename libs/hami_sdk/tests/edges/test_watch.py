import asyncio
import json

import pytest

from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Pod
from tests.support.api_server import ApiServer, Link
from tests.support.builders import pod_json
from tests.support.virtual_time import simulated


class Watched:
    def __init__(self, *names):
        self.server, self.seen, self.cut = ApiServer(), [], False
        self.link = Link(self.server)
        self.link.hiccup = self._hiccup
        for name in names:
            self.add(name)
        self.watch = Watch(self.link, path_of("pods"), Pod, self._put, lambda ref: self.seen.append(f"-{ref.uid}"))
        self.task = asyncio.create_task(self.watch.run())

    def add(self, name):
        self.server.create("pods", pod_json({}, name=name))

    def _put(self, pod):
        if pod.metadata.name == "raises":
            raise KeyError(pod.key)
        self.seen.append(f"+{pod.metadata.uid}")

    async def _hiccup(self):
        if self.cut:
            raise ApiError(0, "connection reset")

    async def news(self):
        await asyncio.sleep(5)
        seen, self.seen = self.seen, []
        return seen

    @property
    def lists(self):
        return sum("continue" not in path for _, path in self.link.calls)


@simulated
async def test_every_page_is_listed_and_then_changes_follow():
    watched = Watched(*"abcdefghij")
    assert len(await watched.news()) == 10
    watched.server.delete("pods", ("default", "a"))
    assert await watched.news() == ["-a-0"]


@simulated
async def test_the_next_page_is_asked_for_while_one_is_read(monkeypatch):
    monkeypatch.setattr("hami_sdk.kube.watch._OBJECTS_BETWEEN_YIELDS", 1)
    watched, calls_made = Watched(*"abcdefghij"), []
    watched.watch._put = lambda _: calls_made.append(len(watched.link.calls))
    await watched.news()
    assert calls_made[:2] == [1, 2]


@simulated
async def test_a_watch_that_the_server_ends_is_resumed_where_it_was():
    watched = Watched("a")
    follow = watched.server.watch

    async def one_event(url):
        yield await anext(follow(url))

    watched.server.watch = one_event
    await watched.news()
    watched.add("b"), watched.add("c")
    assert (await watched.news(), watched.lists) == (["+b-1", "+c-2"], 1)


@simulated
async def test_after_a_disconnect_it_lists_from_the_servers_cache_and_reports_what_went_or_was_replaced():
    watched = Watched("gone", "replaced", "same")
    await watched.news()
    watched.cut = True
    for name in "gone", "replaced":
        watched.server.delete("pods", ("default", name))
    watched.add("replaced")
    await asyncio.sleep(0.001)
    watched.cut = False
    assert await watched.news() == ["-replaced-1", "+replaced-3", "-gone-0"]
    assert watched.link.calls[-1] == ("GET", "/api/v1/pods?resourceVersion=4&resourceVersionMatch=NotOlderThan")


@pytest.mark.parametrize("later_writes", [0, 100])
@simulated
async def test_it_follows_a_restore_whether_or_not_the_versions_have_overtaken_the_old_ones(later_writes):
    watched = Watched("deleted")
    snapshot = watched.server.snapshot()
    await watched.news()
    watched.server.delete("pods", ("default", "deleted"))
    watched.add("lost")
    await watched.news()
    watched.server.restore(snapshot)
    watched.server.version += later_writes
    assert await watched.news() == ["+deleted-0", "-lost-1"]


@simulated
async def test_a_version_that_is_used_again_after_a_restore_does_not_hide_a_change():
    watched = Watched("a")
    snapshot = watched.server.snapshot()
    before = watched.server.patch("pods", ("default", "a"), {"spec": {"nodeName": "n1"}})
    await watched.news()
    watched.server.restore(snapshot)
    after = watched.server.patch("pods", ("default", "a"), {"spec": {"nodeName": "n2"}})
    assert before["metadata"] == after["metadata"]
    assert await watched.news() == ["+a-0"]


@simulated
async def test_an_object_that_cannot_be_decoded_or_makes_a_callback_raise_is_skipped(caplog):
    watched, skipped = Watched("raises", "sound"), []
    watched.server.create("pods", pod_json({}, name="listed", priority="high"))
    watched.watch.on_skipped.append(lambda content: skipped.append(json.loads(bytes(content))["metadata"]["name"]))
    assert await watched.news() == ["+sound-1"]
    watched.server.create("pods", pod_json({}, name="watched", priority="high"))
    watched.server.patch("pods", ("default", "listed"), {"spec": {"priority": 1}})
    watched.server.delete("pods", ("default", "watched"))
    assert await watched.news() == ["+listed-2", "-watched-3"]
    assert (skipped, watched.lists) == (["listed", "raises", "watched"], 1)
    assert "default/listed of /api/v1/pods: Expected `int`, got `str` - at `$.spec.priority`" in caplog.text


@simulated
async def test_a_relist_overtakes_a_watch_that_is_behind():
    watched = Watched()
    await watched.news()
    watched.cut = True
    watched.add("a")
    await watched.watch.relist()
    assert watched.seen == ["+a-0"]


def test_a_name_from_a_caller_stays_one_path_segment():
    assert path_of("pods", "a/b", "../secrets?x") == "/api/v1/namespaces/a%2Fb/pods/..%2Fsecrets%3Fx"
