"""Functions that run side by side, each on a stream of its own."""

from __future__ import annotations

import atexit
import contextvars
import inspect
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import Any, Generic, TypeVar, overload

from xarrgpu._engine.tensor import Tensor
from xarrgpu._runtime import waiting
from xarrgpu._runtime.stream import Stream
from xarrgpu._threads import Latch, dismiss_idle_threads, join, start_thread, threads_are_greenlets
from xarrgpu._threads.finalisers import finaliser
from xarrgpu._threads.interrupts import synchronous

T = TypeVar("T")

# The unfinished tasks that have a thread, and those on event loops, since a loop holds them weakly.
_on_threads: set[Task[Any]] = set()
_on_loops: set[object] = set()
_parent: contextvars.ContextVar[Task[Any] | None] = contextvars.ContextVar(
    "xarrgpu_task", default=None
)


def _warn_of(name: str, unheard: list[Exception]) -> None:
    if unheard:
        trace = "".join(traceback.format_exception(unheard[0]))
        message = f"nobody asked for the result of {name}, which failed:\n{trace}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


class Task(Generic[T]):
    """A function at work on `stream`. It is done once it has returned and the stream is empty."""

    __slots__ = ("__del__", "__dict__", "__weakref__")

    __del__: Callable[[], object]
    _error: BaseException | None = None

    def __init__(self, function: Callable[..., Any], stream: Stream) -> None:
        self.stream = stream
        self._name = getattr(function, "__name__", type(function).__name__)
        self._finished, self._cancelled = Latch(), Latch()
        self._value: T
        self._children: set[Task[Any]] = set()
        self._is_greenlet = False
        self._unheard: list[Exception] = []
        self._loop: Any = None
        self._threads: list[threading.Thread | None] = []

    def is_done(self) -> bool:
        """Tell without waiting whether it has returned and its stream is empty."""
        if self._is_greenlet and not self._finished.is_done() and waiting.gevent_hub():
            # Without a switch, a loop that polls would never let the greenlet finish.
            sys.modules["gevent"].sleep(0)
        return self._finished.is_done()

    def cancel(self) -> None:
        """Have its next `await`, or wait for a device or a task, raise CancelledError.

        The tasks that it has spawned are cancelled too.
        """
        self._cancelled.set()
        for child in self._children.copy():
            child.cancel()

    def result(self, timeout: float | None = None) -> T:
        """Wait, and return the function's result or raise its exception.

        After `timeout` seconds, raise TimeoutError. An interrupted wait cancels the task.
        """
        if not self.is_done() and self._loop is not None and self._loop is _running_loop():
            raise RuntimeError(f"{self._name} needs this event loop to go on: await its task")
        try:
            waiting.park(self._finished, timeout)
        except BaseException:
            self.cancel()
            waiting.rest([self._finished])
            self._leave_no_thread()
            raise
        if not self.is_done():
            raise TimeoutError(f"{self._name} is still running after {timeout} seconds")
        return self._outcome()

    def __await__(self) -> Generator[Any, None, T]:
        """Like `result`. Cancelling whoever awaits the task cancels it too."""
        import asyncio

        try:
            yield from waiting.rest_async([self._finished]).__await__()
        except asyncio.CancelledError:
            self.cancel()
            yield from waiting.rest_async([self._finished]).__await__()
            self._leave_no_thread()
            raise
        return self._outcome()

    def __repr__(self) -> str:
        state = "done" if self._finished.is_done() else "running"
        return f"<Task {self._name} on {self.stream!r}: {state}>"

    def _outcome(self) -> T:
        self._unheard.clear()
        self._join()
        if self._error is not None:
            raise self._error
        return self._value

    def _join(self) -> None:
        if self._finished.is_done():
            join(self._threads)

    def _leave_no_thread(self) -> None:
        self._join()
        for child in self._children.copy():
            child._leave_no_thread()
        dismiss_idle_threads()

    def _run(self, call: Callable[[], Any], had_loop: bool) -> None:
        """Run on a thread or in a greenlet."""
        waiting.cancellation.set(self._cancelled)
        _parent.set(self)
        try:
            with self.stream:
                waiting.raise_if_cancelled()
                self._value = _completed(call(), self._cancelled, had_loop)
        except BaseException as error:
            self._fail(error)
        # An error's traceback keeps this frame, which must not keep the arguments.
        del call
        waiting.cancellation.set(None)
        try:
            waiting.rest(waiting.left_after_spinning(self._remaining_work()))
        finally:
            self._finish()

    async def _run_async(self, call: Callable[[], Coroutine[Any, Any, T]]) -> None:
        _parent.set(self)
        try:
            with self.stream:
                self._value = await _cancellable(call(), self._cancelled)
        except BaseException as error:
            self._fail(error)
        del call
        try:
            await waiting.drain_async(self._remaining_work())
        finally:
            self._finish()
        if isinstance(self._error, (KeyboardInterrupt, SystemExit)):
            raise self._error

    def _fail(self, error: BaseException) -> None:
        # Its frames would keep the function's arrays until the cycle collector runs.
        traceback.clear_frames(error.__traceback__)
        if not isinstance(error, Exception):
            self.cancel()
        elif self._error is None:
            self._unheard.append(error)
            self.__del__ = finaliser(partial(_warn_of, self._name, self._unheard))
        self._error = self._error or error

    def _remaining_work(self) -> list[waiting.Waitable]:
        cancelled = self._children.copy() if self._cancelled.is_done() else ()
        work: list[waiting.Waitable] = [child._finished for child in cancelled]
        try:
            work += self.stream._work_so_far()
        except synchronous(Exception) as error:
            self._fail(error)
        return work

    def _finish(self) -> None:
        try:
            self.stream._wait()
            self.stream._report(())
        except synchronous(Exception) as error:
            self._fail(error)
        finally:
            self._finished.set()

    def _adopt(self, child: Task[Any]) -> None:
        def forget() -> None:
            # A cancelled family is kept, for its threads to be joined.
            if not self._cancelled.is_done():
                self._children.discard(child)

        self._children.add(child)
        child._finished.call_when_set(forget)
        if self._cancelled.is_done():
            child.cancel()

    def _abandon(self, _: object) -> None:
        """Finish a task that its event loop cancelled before it began."""
        if not self.is_done():
            self._error = sys.modules["asyncio"].CancelledError()
            self._finished.set()


@overload
def spawn(
    function: Callable[..., Coroutine[Any, Any, T]], /, *args: Any, **options: Any
) -> Task[T]: ...
@overload
def spawn(
    function: Callable[..., Generator[Any, None, T]], /, *args: Any, **options: Any
) -> Task[T]: ...
@overload
def spawn(function: Callable[..., T], /, *args: Any, **options: Any) -> Task[T]: ...
def spawn(function: Callable[..., Any], /, *args: Any, **options: Any) -> Task[Any]:
    """Start `function(*args, **options)` on a new stream, with the caller's pools.

    The stream is on the device of the first array in `args`, or else the current one. A coroutine
    function becomes a task of the running event loop. Any other gets a thread, or under gevent a
    greenlet. A generator function is run to its end, and lets others run at each `yield`.
    """
    if not callable(function):
        raise TypeError(f"spawn takes a function and its arguments, not {type(function).__name__}")
    if inspect.isasyncgenfunction(function):
        raise TypeError("spawn cannot run an asynchronous generator: use `await`, not `yield`")
    array = next((each for each in args if isinstance(each, Tensor._public)), None)
    task: Task[Any] = Task(function, Stream(None if array is None else array.device))
    call, context = partial(function, *args, **options), contextvars.copy_context()
    loop, is_coroutine = _running_loop(), _is_coroutine_function(function)
    run = partial(context.run, task._run, call, loop is not None)
    if is_coroutine and loop is not None:
        task._loop = loop
        on_loop = loop.create_task(task._run_async(call), context=context)
        _on_loops.add(on_loop)
        on_loop.add_done_callback(_on_loops.discard)
        on_loop.add_done_callback(task._abandon)
    elif not is_coroutine and _is_in_greenlet():
        task._is_greenlet = True
        sys.modules["gevent"].spawn(run)
    else:
        task._threads.append(start_thread(run, "task"))
        _on_threads.add(task)
        task._finished.call_when_set(partial(_on_threads.discard, task))
    if (parent := _parent.get()) is not None:
        parent._adopt(task)
    return task


@atexit.register
def _finish_tasks() -> None:
    """Let the tasks on threads end, unless the program itself failed or was interrupted."""
    has_failed = hasattr(sys, "last_value")
    while tasks := _on_threads.copy():
        for task in tasks if has_failed else ():
            task.cancel()
        for task in tasks:
            task._finished.wait()
        _on_threads.difference_update(tasks)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_on_threads.clear)


def _is_coroutine_function(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.get_running_loop()
    except synchronous(RuntimeError):
        return None


def _is_in_greenlet() -> bool:
    gevent = sys.modules.get("gevent")
    return gevent is not None and (
        threads_are_greenlets() or isinstance(gevent.getcurrent(), gevent.Greenlet)
    )


def _completed(returned: Any, cancelled: Latch, had_loop: bool) -> Any:
    """Run a returned generator or coroutine to its end. Anything else is the result already."""
    if inspect.iscoroutine(returned):
        import asyncio

        if had_loop:
            returned.close()
            raise TypeError(
                "the function returned a coroutine, which cannot join the event loop from a "
                "thread: spawn the `async def` function itself, with its arguments"
            )
        return asyncio.run(_cancellable(returned, cancelled))
    if not inspect.isgenerator(returned):
        return returned
    pause = sys.modules["gevent"].sleep if _is_in_greenlet() else time.sleep
    try:
        while True:
            next(returned)
            pause(0)
            waiting.raise_if_cancelled()
    except StopIteration as end:
        return end.value
    finally:
        returned.close()


async def _cancellable(coroutine: Coroutine[Any, Any, T], cancelled: Latch) -> T:
    import asyncio

    own = asyncio.current_task()
    assert own is not None
    interrupt = partial(asyncio.get_running_loop().call_soon_threadsafe, own.cancel)
    waiting.cancellation.set(None)
    cancelled.call_when_set(interrupt)
    try:
        return await coroutine
    finally:
        cancelled.forget(interrupt)
