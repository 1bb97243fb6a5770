"""Writing down a running engine's cluster and calls, without secrets. It never fails a call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import orjson

from pilotage.engine.calls import Call
from pilotage.engine.engine import Engine
from pilotage.model import NODE, POD, Json, Kind, Pod
from pilotage.offline.memory import MemoryApi
from pilotage.offline.redaction import redacted, safe_entries, safe_text
from pilotage.recording.edits import setups_of
from pilotage.recording.folder import Folder
from pilotage.recording.format import Act, Change, Load, Sent, Start, Watch
from pilotage.recording.node_numbers import Packer

_OPTIONS = orjson.OPT_APPEND_NEWLINE | orjson.OPT_NON_STR_KEYS


class Journal:
    """Make it while the cluster is empty. Show it each object as it is `read` or `loaded`."""

    def __init__(self, folder: Folder, engine: Engine) -> None:
        self._folder, self._engine, self._now = folder, engine, engine.now
        self._watches = {kind: i for i, kind in enumerate(engine.kinds)}
        self._packer = Packer()
        # What was read and is not in the cache yet: a list goes in only once it is whole.
        self._read: dict[tuple[Kind[Any], str], Any] = {}
        policy, watches = engine.policy, list(map(Watch.of, self._watches))
        first = folder.number + 1
        self._add(Start(self._now(), policy.id, policy.mode, setups_of(policy), watches, first))
        engine.record(self._called, self._guarded)
        if isinstance(engine.api, MemoryApi):
            engine.api.observers.append(self._acted)
        else:
            engine.cluster.recorders.append(self._changed)

    def loaded(self, kind: Kind[Any], raw: Json) -> None:
        self._write(lambda: Load(redacted(kind, raw)))

    def read(self, kind: Kind[Any], raw: Json) -> None:
        if self._is_open:
            with self._guarded():
                self._read[kind, kind.key_of(raw)] = orjson.dumps(redacted(kind, raw))

    def sent(self, pod: Pod, raw: Json, uncached: Iterable[Json] = ()) -> None:
        """Call it just before the engine is asked."""
        nodes = list(uncached)
        if nodes or self._engine.cluster.pods.get(pod.key) != self._engine.cluster.resolved(pod):
            self._write(lambda: Sent(redacted(POD, raw), [redacted(NODE, each) for each in nodes]))

    @property
    def _is_open(self) -> bool:
        if self._folder.open and self._folder.has_journal:
            return True
        self._read.clear()
        return False

    def _changed(self, kind: Kind[Any], old: Any, new: Any) -> None:
        def change() -> Change:
            key = (new or old).key
            saved: Any = orjson.Fragment(self._read.pop((kind, key))) if new else None
            return Change(self._now(), self._watches[kind], key, saved)

        self._write(change)

    def _acted(self, act: Any, kind: Kind[Any], key: str, node: str, patch: Json) -> None:
        self._write(
            lambda: Act(self._now(), act, key, self._watches[kind], node, redacted(kind, patch))
        )

    def _called(self, call: Call) -> None:
        if not self._is_open:
            self._engine.stop_recording()
            return
        call.answer.error = safe_text(call.answer.error)
        for refused in call.answer.refused:
            refused.text = safe_text(refused.text)
        for uid, held in call.claims.items():
            if held and held.annotations:
                call.claims[uid] = replace(held, annotations=safe_entries(held.annotations))
        self._write(lambda: self._packer.pack(call))

    def _write(self, entry: Callable[[], object]) -> None:
        if self._is_open:
            with self._guarded():
                self._add(entry())

    def _add(self, entry: object) -> None:
        self._folder.add_line(orjson.dumps(entry, option=_OPTIONS))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A journal with a gap would give wrong answers, so it ends.
            self._folder.stop(safe_text(f"something could not be written: {error!r}"))
