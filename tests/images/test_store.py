"""The lab's store of layers has one user at a time, and a limit on its size."""

import asyncio

import pytest

from hami_lab.builder.buildah import open_buildah, why_no_builder

pytestmark = pytest.mark.skipif(bool(why_not := why_no_builder()), reason=why_not or "")


@pytest.fixture(scope="module", autouse=True)
def cache_of_its_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


async def test_a_store_is_kept_until_it_outgrows_its_limit(tmp_path):
    name, content = "localhost/large:1", tmp_path / "content"
    content.write_bytes(b"x" * 8 * 2**20)
    async with open_buildah() as buildah:
        container = await buildah.run("from", "scratch")
        await buildah.run("copy", container, content, "/")
        await buildah.run("commit", "--rm", container, name)

    async with open_buildah(limit_mib=16) as buildah:
        assert await buildah.has_image(name)
    async with open_buildah(limit_mib=4) as buildah:
        assert not await buildah.has_image(name)


async def test_two_users_take_turns():
    events = []

    async def use():
        async with open_buildah() as buildah:
            events.append("open")
            await buildah.run("images")
            events.append("close")

    await asyncio.gather(use(), use())

    assert events == ["open", "close", "open", "close"]
