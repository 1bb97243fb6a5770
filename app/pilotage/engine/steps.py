"""Long work as a generator, so that a server can make decisions between its steps.

The cluster may change at every `yield`. So never yield inside a trial, and loop over copies.
"""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

T = TypeVar("T")

Steps = Generator[None, None, T]
# It may also yield work that needs no cluster, for any thread, and is then sent the result.
Search = Generator[Callable[[], Any] | None, Any, T]


def finish(steps: Search[T]) -> T:
    """Do all the steps without a pause."""
    answer = None
    while True:
        try:
            work = steps.send(answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        answer = work() if work else None
