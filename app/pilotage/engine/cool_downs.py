"""The pauses that keep a gang which cannot start from holding its room all the time."""

from collections.abc import Collection
from dataclasses import dataclass

from pilotage.engine.judge import Judge

FIRST_SECONDS = 3.0
LONGEST_SECONDS = 60.0


@dataclass
class _CoolDown:
    """It is kept once it is `over`, so that the next one can be longer."""

    why: str
    seconds: float
    until: float
    over: bool = False


class CoolDowns:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._by_gang: dict[str, _CoolDown] = {}

    def why(self, gang: str) -> str:
        """Why the gang may not try again yet, if it may not."""
        last = self._by_gang.get(gang)
        return last.why if last and last.until > self._judge.now() else ""

    def start(self, gang: str, why: str) -> None:
        last = self._by_gang.get(gang)
        seconds = min(last.seconds * 2, LONGEST_SECONDS) if last else FIRST_SECONDS
        self._by_gang[gang] = _CoolDown(why, seconds, self._judge.now() + seconds)

    def forgive(self, gang: str) -> None:
        self._by_gang.pop(gang, None)

    def tick(self, now: float, gangs: Collection[str]) -> None:
        """`gangs` are those that still exist."""
        for gang, last in list(self._by_gang.items()):
            if gang not in gangs:
                del self._by_gang[gang]
            elif last.until <= now and not last.over:
                last.over = True
                self._judge.changed()
