"""An event loop on which waiting takes no time, with processes that can be paused or killed between any two steps."""

import asyncio
import contextvars
import heapq
import inspect
import itertools
import math
from collections import deque

_PROCESS = contextvars.ContextVar("process", default=None)
_NOWHERE = contextvars.Context()
_MAX_TURNS = 1_000_000
EPOCH = 1_800_000_000


class _Step:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback, self.args = callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class _Loop(asyncio.AbstractEventLoop):
    """It has no I/O, which makes a step several times cheaper than on asyncio's own loop."""

    def __init__(self):
        self.now, self.ready, self.tasks, self.processes = 0.0, deque(), {}, []
        self._timers, self._order = [], itertools.count()

    def time(self):
        return self.now

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """It only hears of results that nobody asked for. A failure in a callback ends the run."""

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **options):
        self.tasks[task := asyncio.Task(work, loop=self, **options)] = None
        task.add_done_callback(self.tasks.pop, context=_NOWHERE)
        return task

    def call_soon(self, callback, *args, context=None):
        self.ready.append(step := _Step(callback, args, context))
        return step

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        step = _Step(callback, args, context)
        if (process := step.context.get(_PROCESS)) and process.tick:
            when = math.ceil((when - process.born) / process.tick) * process.tick + process.born + 1e-9
        heapq.heappush(self._timers, (when, next(self._order), step))
        return step

    def run_until(self, is_over):
        ready, timers = self.ready, self._timers
        for _ in range(_MAX_TURNS):
            if is_over():
                return
            if not ready:
                assert timers, "everything is waiting, and nothing is due"
                self.now = max(self.now, timers[0][0])
                while timers and timers[0][0] <= self.now:
                    ready.append(heapq.heappop(timers)[2])
            for _ in range(len(ready)):
                if (step := ready.popleft()).callback is None:
                    continue
                if (process := step.context.get(_PROCESS)) is None or process.running:
                    step.context.run(step.callback, *step.args)
                else:
                    process.backlog.append(step)
        raise AssertionError(f"still busy at {self.now:.0f} s: something runs in circles")


class Process:
    """The tasks that `spawn` starts, and all that they start. A killed one runs no clean-up, as after SIGKILL."""

    def __init__(self, name):
        loop = asyncio.get_running_loop()
        self.name, self.running, self.alive, self.backlog = name, True, True, []
        self.tick, self.born = 0, loop.time()  # with a tick its timers fire that seldom, as on a starved machine
        self.death = loop.create_future()
        loop.processes.append(self)

    def spawn(self, work):
        context = contextvars.copy_context()
        context.run(_PROCESS.set, self)
        return asyncio.create_task(work, context=context)

    def pause(self):
        self.running = False

    def resume(self):
        if self.alive:
            asyncio.get_running_loop().ready.extend(self.backlog)
            self.running, self.backlog = True, []

    def kill(self):
        settle(self.death)
        self.running = self.alive = False


def outside(delay, callback, *args):
    """Runs it later in no process, as the network and the API server go on whatever happens to a caller."""
    return asyncio.get_running_loop().call_later(delay, callback, *args, context=_NOWHERE)


def news_after(delay):
    """Something to await that comes from outside, and so does not wait for the process's tick."""
    news = asyncio.get_running_loop().create_future()
    outside(delay, settle, news)
    return news


def settle(news, *_):
    if not news.done():
        news.set_result(None)


def wall_clock():
    return EPOCH + asyncio.get_running_loop().time()


def run(work):
    asyncio._set_running_loop(loop := _Loop())
    try:
        loop.run_until((main := loop.create_task(work)).done)
        return main.result()
    finally:
        try:
            _end_all(loop)
        finally:
            asyncio._set_running_loop(None)


def simulated(test):
    """Lets an `async def` test run on simulated time."""

    def plain(**arguments):
        run(test(**arguments))

    plain.__signature__ = inspect.signature(test)
    return plain


def _end_all(loop):
    while loop.tasks:
        for process in loop.processes:
            process.alive = True
            process.resume()
        for task in loop.tasks:
            task.cancel()
        loop.run_until(lambda: not loop.ready)
