"""Noticing that the policy on disk is no longer the one that runs."""

import asyncio
from pathlib import Path

import structlog

from pilotage.framework.policy import Policy, id_on_disk
from pilotage.model import BadInput

POLL_SECONDS = 2.0
UNREADABLE = "unreadable"

log = structlog.get_logger()


class PolicyWatch:
    """`on_disk` is the id that a restart would load, or `UNREADABLE`. No file is ever run."""

    def __init__(self, policy: Policy) -> None:
        self.on_disk = policy.id
        self._policy = policy
        self._stamps: object = None

    @property
    def outdated(self) -> bool:
        return self.on_disk != self._policy.id

    async def follow(self) -> None:
        while self._policy.files:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.look)

    def look(self) -> None:
        """Log each change once."""
        stamps = [_stamp(each) for each in self._policy.files]
        # An edited policy may load other files than ours, so their stamps prove nothing.
        if stamps == self._stamps and not self.outdated:
            return
        self._stamps, before, problem = stamps, self.on_disk, {}
        try:
            self.on_disk = id_on_disk(self._policy.files[0])
        except (BadInput, OSError) as error:
            self.on_disk, problem = UNREADABLE, {"error": str(error)}
        if self.on_disk == before:
            return
        if self.outdated:
            log.warning(
                "the policy on disk no longer matches the one that runs: restart to load it",
                policy=self._policy.id,
                on_disk=self.on_disk,
                **problem,
            )
        else:
            log.info("the policy on disk is the one that runs again", policy=self._policy.id)


def _stamp(path: Path) -> object:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_ctime_ns
