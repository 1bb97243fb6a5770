"""The nodes that /filter and /prioritize are offered, and the replies in the same form."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from orjson import Fragment

from pilotage.cluster import Cluster, Ints, Nodes
from pilotage.engine.engine import Filtered
from pilotage.model import NODE, BadInput, Json, Node
from pilotage.server import wire
from pilotage.server.decoding import MAX_POD, Malformed, parse
from pilotage.server.name_table import NameTable, split_names

# From this many whole nodes in a request, encoding them costs more than judging them.
MANY_WHOLE_NODES = 100

log = structlog.get_logger()


@dataclass(slots=True)
class ParsedOffer:
    """`nodes` are names. `whole` are the nodes as they were sent, by name, if they were.

    `uncached` are those of them that the cache lacks, and `unreadable` says why others are none.
    """

    nodes: list[str]
    by_name: bool
    whole: dict[str, Json] | None = None
    uncached: list[Node] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)

    def filter_result(self, filtered: Filtered, error: str = "") -> Json:
        failed: dict[bool, dict[str, str]] = {False: {}, True: {}}
        for positions, text, unresolvable in filtered.rejected:
            failed[unresolvable].update(dict.fromkeys(self._at(positions), text))
        for name in self.unreadable.keys() & failed[True].keys():
            failed[True][name] = self.unreadable[name]
        kept, whole = self._at(filtered.kept), self.whole
        items = None if whole is None else {"items": [whole[n] for n in kept if n in whole]}
        return _result(items, kept if self.by_name else None, failed[False], failed[True], error)

    def priorities(self, points: Ints) -> object:
        pairs = zip(self.nodes, points.tolist(), strict=True)
        return [{"Host": name, "Score": score} for name, score in pairs]

    def _at(self, positions: Ints) -> Sequence[str]:
        """The positions rise, so as many as there are names means all of them."""
        names = self.nodes
        return names if len(positions) == len(names) else [names[i] for i in positions.tolist()]


@dataclass(slots=True)
class KnownOffer:
    """Many names, all of nodes in the cache. `listed` is the request's own list of them."""

    nodes: Nodes
    listed: bytes
    table: NameTable
    uncached: Sequence[Node] = ()

    def filter_result(self, filtered: Filtered, error: str = "") -> Json:
        rows, failed = self.nodes.rows, {False: list[bytes](), True: list[bytes]()}
        for positions, text, unresolvable in filtered.rejected:
            failed[unresolvable].append(self.table.reasons(rows[positions], text))
        everything = len(filtered.kept) == len(rows)
        kept = self.listed if everything else self.table.names(rows[filtered.kept])
        resolvable, others = (Fragment(b"{%b}" % b",".join(each)) for each in failed.values())
        return _result(None, Fragment(b"[%b]" % kept), resolvable, others, error)

    def priorities(self, points: Ints) -> object:
        return Fragment(b"[%b]" % self.table.priorities(self.nodes.rows, points))


Offer = ParsedOffer | KnownOffer


def _result(whole: object, names: object, failed: object, others: object, error: str) -> Json:
    return {
        "Nodes": whole,
        "NodeNames": names,
        "FailedNodes": failed,
        "FailedAndUnresolvableNodes": others,
        "Error": error,
    }


class OfferReader:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._table: NameTable | None = None
        self._advised = False

    def read(self, body: bytes) -> tuple[Json, Offer]:
        """The pod, and the nodes."""
        if found := self._known(body):
            return found
        args = parse(wire.ExtenderArgs, body)
        if args.Nodes is None:
            return args.Pod, ParsedOffer(args.NodeNames or [], by_name=True)
        return args.Pod, self._whole(args.Nodes.items or [], args.NodeNames)

    def _known(self, body: bytes) -> tuple[Json, KnownOffer] | None:
        if len(body) > MAX_POD or not (split := split_names(body)):
            return None
        if self._table is None or self._table.version != self._cluster.membership_version:
            self._table = NameTable(self._cluster)
        rows = self._table.rows(split.names)
        if rows is not None and len(rows) <= wire.MAX_NODES:
            with suppress(Malformed):  # The whole body will give a truer message.
                args = parse(wire.ExtenderArgs, split.rest)
                if args.NodeNames == [] and args.Nodes is None:
                    return args.Pod, KnownOffer(self._cluster.at(rows), split.names, self._table)
        return None

    def _whole(self, items: list[Json], names: list[str] | None) -> ParsedOffer:
        whole: dict[str, Json] = {}
        for i, raw in enumerate(items):
            if not (name := NODE.key_of(raw)):
                raise Malformed(422, f"Nodes.items[{i}].metadata.name: is missing")
            whole[name] = raw
        offer = ParsedOffer(names or list(whole), names is not None, whole)
        for name, raw in whole.items():
            if name not in self._cluster.nodes:
                try:
                    offer.uncached.append(NODE.parse(raw))
                except BadInput as error:
                    offer.unreadable[name] = str(error)
        if len(whole) >= MANY_WHOLE_NODES and not self._advised:
            self._advised = True
            advice = "kube-scheduler sends whole nodes: nodeCacheCapable: true is much faster"
            log.warning(advice, nodes=len(whole))
        return offer
