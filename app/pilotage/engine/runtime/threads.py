"""Running a plugin's blocking method beside the event loop."""

import asyncio
import ctypes
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

POLL_SECONDS = 0.1


class _Abandoned(BaseException):
    pass


def in_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Unlike a pool's threads, these never hold up the exit, and are stopped when given up on.

    Nothing can stop one that is blocked in a system call. The next call waits for it to end.
    """
    abandoned: list[threading.Thread] = []

    async def run(*args: Any) -> Any:
        try:
            while abandoned and abandoned[0].is_alive():  # noqa: ASYNC110 - it has no event
                await asyncio.sleep(POLL_SECONDS)
            abandoned.clear()
            return await attempt(*args)
        except asyncio.CancelledError as error:
            for thread in abandoned:
                error.add_note(
                    f"its thread is at {_whereabouts(thread, function)}, and it is not called "
                    "again until that returns. Give what it waits for a time-out"
                )
            raise

    async def attempt(*args: Any) -> Any:
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def work() -> None:
            try:
                result.set_result(function(*args))
            except _Abandoned:
                pass
            except BaseException as error:
                result.set_exception(
                    error if isinstance(error, Exception) else RuntimeError(repr(error))
                )

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            return await asyncio.wrap_future(result)
        finally:
            if not result.done():
                abandoned.append(thread)
                # An endless loop would compete with decisions for the interpreter for ever.
                ident, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Abandoned)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)

    return run


def _whereabouts(thread: threading.Thread, function: Callable[..., Any]) -> str:
    """The last line of the plugin's own file that the thread has reached."""
    frame = sys._current_frames().get(thread.ident or 0)  # noqa: SLF001 - it is documented
    stack = list(traceback.walk_stack(frame)) if frame else []
    module = getattr(function, "__module__", None)
    own = [each for each in stack if each[0].f_globals.get("__name__") == module]
    for found, line in own or stack:
        return f"{Path(found.f_code.co_filename).name}, line {line}"
    return "its end"
