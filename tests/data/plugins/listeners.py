"""Listeners for the end-to-end tests."""

import asyncio
from pathlib import Path

from pilotage.framework import Arguments, Plugin


class Diary(Plugin):
    """Writes a line for each event, from a thread."""

    class Args(Arguments):
        path: Path

    def on_event(self, event):
        subject = getattr(event, "pod", None) or event.node
        with self.args.path.open("a") as out:
            out.write(f"{type(event).__name__} {subject.name}\n")


class Stuck(Plugin):
    async def on_event(self, event):
        await asyncio.Event().wait()


class Deaf(Plugin):
    async def on_event(self, event):
        raise RuntimeError("not listening")
