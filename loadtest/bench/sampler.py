"""A plugin that samples the server's stack by processor time, for `loadtest.bench.profile`."""

import signal
import time
from pathlib import Path
from types import FrameType

from pilotage.framework import Arguments, Plugin

INTERVAL_SECONDS = 0.002


class Sampler(Plugin):
    """Each line of the file has the time, and then the functions from the innermost out."""

    class Args(Arguments):
        file: Path

    args: Args
    refresh_seconds = 24 * 3600

    async def refresh(self) -> None:
        self._out = self.args.file.open("w", buffering=1)
        signal.signal(signal.SIGPROF, self._sample)
        signal.setitimer(signal.ITIMER_PROF, INTERVAL_SECONDS)

    def _sample(self, _signal: int, frame: FrameType | None) -> None:
        fields = [str(time.perf_counter())]
        while frame:
            fields.append(f"{frame.f_globals.get('__name__')}:{frame.f_code.co_qualname}")
            frame = frame.f_back
        print(*fields, file=self._out)
        # Set anew each time, so that a sample never interrupts a sample.
        signal.setitimer(signal.ITIMER_PROF, INTERVAL_SECONDS)
