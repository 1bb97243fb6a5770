"""Node names straight from a request's bytes to rows, and from rows to a reply's bytes.

Making 5,000 strings and looking each one up costs more than judging the nodes. Here each name is
a fixed number of 64-bit words, so that all are hashed, found and compared in a few array steps.
Anything out of the ordinary, such as an unknown node, is left to the usual parser.

With orjson alone, a pod's /filter and /prioritize with 5,000 names take 1.9 ms more (4.2 against
2.3), and each misses the benchmark's limit of twice the idle handler. With 500 names it is 0.4 ms.
"""

import re
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from pilotage.cluster import Cluster, Ints

# Below this many bytes of names, the usual way is as fast and its replies are prettier.
MIN_LIST_BYTES = 2000

_KEY = b'"NodeNames":'
_BEFORE = re.compile(rb'[{,] ?"NodeNames": ?\[')
_AFTER = re.compile(rb'\](, ?"Nodes": ?null)?\}\s*')
_COMMA, _SPACE = b", "
_SLOTS_A_NAME = 32
_Bytes = NDArray[np.uint8]


class Split(NamedTuple):
    """A body with an empty `NodeNames`, and what stood between the brackets."""

    rest: bytes
    names: bytes


def split_names(body: bytes) -> Split | None:
    """Only for a list that ends the body, which proves that it is no part of the pod."""
    end = body.rfind(b"]", -32)
    start = body.rfind(b"[", 0, max(end, 0)) + 1
    if end - start < MIN_LIST_BYTES or not _AFTER.fullmatch(body, end):
        return None
    key = _BEFORE.search(body, max(start - len(_KEY) - 4, 0), start)
    return Split(body[:start] + body[end:], body[start:end]) if key and key.end() == start else None


class NameTable:
    """Good for as long as the cluster has the same nodes: see `version`."""

    def __init__(self, cluster: Cluster) -> None:
        self.version = cluster.membership_version
        self._row_of = {orjson.dumps(name): node.row for name, node in cluster.nodes.items()}
        self._width = -(-max(map(len, self._row_of), default=1) // 8) * 8
        rows = np.array(list(self._row_of.values()), np.int64)
        quoted = np.zeros(rows.max(initial=0) + 1, f"S{self._width}")
        quoted[rows] = list(self._row_of)
        self._words = quoted.view(np.uint64).reshape(len(quoted), -1)
        # For each length, the mask that clears what follows a name.
        keep = np.arange(self._width) < np.arange(self._width + 1)[:, None]
        self._masks = (keep * np.uint8(255)).view(np.uint64)
        self._factors = (
            np.random.default_rng(0).integers(2**64, size=self._width // 8, dtype=np.uint64) | 1
        )
        bits = (len(quoted) * _SLOTS_A_NAME).bit_length()
        self._shift = np.uint64(64 - bits)
        slots = self._slots(self._words[rows])
        self._row_at = np.full(2**bits, -1, np.int32)
        self._row_at[slots] = rows
        self._row_at[slots[self._row_at[slots] != rows]] = -1  # Shared by two names.
        # JSON allows the spaces that give every entry of a reply the same length.
        padded = quoted.view(np.uint8).reshape(len(quoted), -1)[
            :, : max(map(len, self._row_of), default=1)
        ]
        self._padded: _Bytes = np.where(padded, padded, _SPACE).astype(np.uint8)
        self._listed = _between(b"", self._padded, b",")
        self._scored = _between(b'{"Host":', self._padded, b',"Score": 0},')

    def rows(self, names: bytes) -> Ints | None:
        """The row of each name in the list, if all of them are known."""
        width = self._width
        text = np.frombuffer(names + b"," + bytes(width), np.uint8)
        ends = (text == _COMMA).nonzero()[0]
        starts = np.concatenate(([0], ends[:-1] + 1))
        starts += text.take(starts) == _SPACE
        lengths = ends - starts
        if lengths[lengths.argmax()] > width or lengths[lengths.argmin()] < 3:
            return None
        windows = np.ndarray(len(text) - width, f"V{width}", text, strides=(1,))
        words = windows[starts].view(np.uint64).reshape(len(starts), -1)
        words &= self._masks.take(lengths, axis=0)
        rows = self._row_at.take(self._slots(words)).astype(np.int64)
        shared = (rows < 0).nonzero()[0]
        spans = zip(starts[shared].tolist(), ends[shared].tolist(), strict=True)
        rows[shared] = found = [self._row_of.get(names[start:end], -1) for start, end in spans]
        same = (
            -1 not in found
            and b"\0" not in names
            and not (words != self._words.take(rows, axis=0)).any()
        )
        return rows if same else None

    def names(self, rows: Ints) -> bytes:
        """The elements of a JSON list."""
        return self._listed.take(rows, axis=0).tobytes()[:-1]

    def reasons(self, rows: Ints, text: str) -> bytes:
        """The members of a JSON object that gives this text for each node."""
        value = b":" + orjson.dumps(text) + b","
        return _between(b"", self._padded.take(rows, axis=0), value).tobytes()[:-1]

    def priorities(self, rows: Ints, points: Ints) -> bytes:
        """The elements of a HostPriorityList."""
        entries = self._scored.take(rows, axis=0)
        tens = points == 10
        entries[:, -3] = points + ord("0")
        entries[tens, -4:-2] = tuple(b"10")
        return entries.tobytes()[:-1]

    def _slots(self, words: NDArray[np.uint64]) -> Ints:
        return ((words @ self._factors) >> self._shift).view(np.int64)


def _between(before: bytes, names: _Bytes, after: bytes) -> _Bytes:
    entries = np.empty((len(names), len(before) + names.shape[1] + len(after)), np.uint8)
    entries[:] = np.frombuffer(before + bytes(names.shape[1]) + after, np.uint8)
    entries[:, len(before) : len(before) + names.shape[1]] = names
    return entries
