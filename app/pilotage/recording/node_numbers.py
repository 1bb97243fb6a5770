"""Numbers in place of node names, which would be nine tenths of a journal.

A call's `nodes` are the names that no earlier call has had, and they take the next numbers.
"""

from collections.abc import Iterator
from dataclasses import fields

from pilotage.engine.calls import Answer, Call
from pilotage.model import Json


class Packer:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def pack(self, call: Call) -> Json:
        """The call as JSON, without the fields that are empty."""
        line, answer, new = _filled(call), _filled(call.answer), list[str]()
        answer["refused"] = [
            {"plugin": each.plugin, "text": each.text, "nodes": each.nodes}
            for each in call.answer.refused
        ]
        for part, key in _lists_of_nodes(answer):
            for name in set(part[key]).difference(self._numbers):
                self._numbers[name] = len(self._numbers)
                new.append(name)
            part[key] = list(map(self._numbers.__getitem__, part[key]))
        return line | {"time": call.time, "answer": answer} | ({"nodes": new} if new else {})


class Unpacker:
    def __init__(self) -> None:
        self._names: list[str] = []

    def unpack(self, line: Json) -> None:
        self._names += line.pop("nodes", ())
        for part, key in _lists_of_nodes(line["answer"]):
            part[key] = list(map(self._names.__getitem__, part[key]))


def _filled(record: Call | Answer) -> Json:
    return {each.name: value for each in fields(record) if (value := getattr(record, each.name))}


def _lists_of_nodes(answer: Json) -> Iterator[tuple[Json, str]]:
    yield from ((answer, key) for key in ("fit", "best") if key in answer)
    yield from ((each, "nodes") for each in answer.get("refused", ()))
