"""Lets a job's functions be `async def`. Each call runs to its end, on an event loop that lasts for the task."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from functools import partial
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from fastmr.spec import Program, TaskMapper

_ASYNC_FLAGS = 0x80 | 0x200  # inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def make_synchronous(program: Program, stack: ExitStack) -> None:
    """Wrap the asynchronous functions of this copy of the program. `stack` closes their loop."""
    runner = None

    def wrapped(function: Any) -> Any:
        nonlocal runner
        if isinstance(function, TaskMapper):
            return TaskMapper(wrapped(function.function))
        if not any(map(_is_async, [function, *(getattr(function, name, None) for name in ("setup", "teardown"))])):
            return function
        if runner is None:
            import asyncio

            runner = stack.enter_context(asyncio.Runner())
        return _Synchronous(function, runner)

    program.sources = [source._replace(mapper=wrapped(source.mapper)) for source in program.sources]
    for role in "reducer", "batch_reducer", "combiner":
        setattr(program, role, wrapped(getattr(program, role)))


def _is_async(function: Any) -> bool:
    if function is None:
        return False
    if isinstance(function, partial):
        return _is_async(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return bool(getattr(code, "co_flags", 0) & _ASYNC_FLAGS) or _is_async(getattr(function, "__wrapped__", None))


class _Synchronous:
    def __init__(self, function: Any, runner: Any) -> None:
        self._function = function
        self._runner = runner
        for name in "setup", "teardown":
            if hasattr(function, name):
                setattr(self, name, _Synchronous(getattr(function, name), runner))

    def __call__(self, *arguments: Any) -> Any:
        result = self._function(*arguments)
        if isinstance(result, CoroutineType):
            return self._runner.run(result)
        return self._each(result) if isinstance(result, AsyncGeneratorType) else result

    def _each(self, pairs: AsyncIterator[Any]) -> Iterator[Any]:
        """The generator runs in one asyncio task, as its timeouts need, and the loop stops at each of its pairs."""
        loop = self._runner.get_loop()
        ready: list[Any] = []

        async def drain() -> None:
            from asyncio import sleep

            async for pair in pairs:
                ready.append(pair)
                loop.stop()
                await sleep(0)

        task = loop.create_task(drain())
        ended: list[None] = []
        task.add_done_callback(stop := lambda _: ended.append(loop.stop()))
        try:
            while not ended:
                loop.run_forever()
                yield from ready
                ready.clear()
        finally:  # A pair may have been refused, and the next record must have the loop to itself.
            task.remove_done_callback(stop)
            task.cancel()
        task.result()
