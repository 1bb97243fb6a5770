"""What `serve` does on a signal. None that an operator is likely to send ends it in silence."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

# By name, as Windows lacks most of them.
_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")

log = structlog.get_logger()


class _Stopped(KeyboardInterrupt):
    """A signal came before the server was up. No `except Exception` catches it."""


@contextmanager
def handling(handle: Callable[[signal.Signals], None]) -> Iterator[None]:
    """SIGHUP stays ignored under `nohup`."""
    caught = [
        each
        for each in signal.Signals
        if each.name in _ENDING
        and (each.name, signal.getsignal(each)) != ("SIGHUP", signal.SIG_IGN)
    ]
    before = [signal.signal(each, lambda n, _: handle(signal.Signals(n))) for each in caught]
    try:
        yield
    finally:
        for each, handler in zip(caught, before, strict=True):
            signal.signal(each, handler)


@contextmanager
def ending_with_a_log_line() -> Iterator[None]:
    """For the start, when there is nothing to finish yet."""
    try:
        with handling(_interrupt):
            yield
    except _Stopped as stopped:
        log.warning("shutting down", signal=str(stopped))


def _interrupt(received: signal.Signals) -> None:
    raise _Stopped(received.name)
