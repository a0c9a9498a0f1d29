import asyncio

from hami_sdk.kube.notifier import Notifier
from tests.support.virtual_time import outside, simulated


@simulated
async def test_a_notification_between_the_call_and_the_await_is_not_missed():
    notifier = Notifier()
    waiting = notifier.wait()
    notifier.notify()
    assert await waiting


@simulated
async def test_waiters_wake_at_the_first_notification_after_which_their_condition_holds():
    notifier, items = Notifier(), []
    outside(1, notifier.notify)
    outside(2, items.append, "item")
    outside(3, notifier.notify)
    assert await asyncio.gather(*(notifier.wait_for(lambda: bool(items)) for _ in range(2))) == [True, True]
    assert asyncio.get_running_loop().time() == 3


@simulated
async def test_the_condition_is_checked_once_more_at_the_timeout():
    notifier, items = Notifier(), []
    outside(1.5, items.append, "item")
    assert [await notifier.wait_for(lambda: bool(items), timeout=1) for _ in range(2)] == [False, True]
