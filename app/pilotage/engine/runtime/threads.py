"""Running a plugin's blocking method beside the event loop."""

import asyncio
import ctypes
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any


class _Abandoned(BaseException):
    pass


def in_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Unlike a pool's threads, these never hold up the exit, and are stopped when given up on."""

    async def run(*args: Any) -> Any:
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
                # An endless loop would compete with decisions for the interpreter for ever.
                ident, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Abandoned)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)

    return run
