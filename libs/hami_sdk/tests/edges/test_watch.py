import asyncio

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
async def test_after_a_disconnect_it_resumes_where_it_was():
    watched = Watched("a")
    await watched.news()
    watched.cut = True
    watched.add("b")
    assert await watched.news() == []
    watched.cut = False
    assert (await watched.news(), watched.lists) == (["+b-1"], 1)


@simulated
async def test_after_an_expired_version_it_lists_again_and_reports_what_went_or_was_replaced():
    watched = Watched("gone", "replaced")
    await watched.news()
    watched.cut = True
    for name in "gone", "replaced":
        watched.server.delete("pods", ("default", name))
    watched.add("replaced")
    watched.server.compact()
    await asyncio.sleep(0.001)
    watched.cut = False
    assert await watched.news() == ["-replaced-1", "+replaced-2", "-gone-0"]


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
