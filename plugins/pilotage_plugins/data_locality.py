"""DataLocality."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from pilotage.framework import (
    SKIP,
    Arguments,
    Floats,
    Mask,
    Node,
    Nodes,
    Plugin,
    Pod,
    Reject,
    Rejection,
    Skip,
)
from pilotage.model import ZONE, BadInput
from pilotage.model.errors import quoted
from pilotage.model.storage import VOLUME_CLAIM

DATASETS = "pilotage/datasets"
REQUIRE = "pilotage/datasets-require"
OURS, FLUID = "dataset.pilotage/", "fluid.io/s-"
MAX_DATASETS = 32
# On the claim of a dataset that only refers to another.
_REFERRING = "fluid.io/dataset.referring-"
_LABEL_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")


class Dataset(NamedTuple):
    """`holders` is a column."""

    name: str
    holders: Mask


class DataLocality(Plugin):
    """Prefers the nodes that hold a pod's datasets, and then their zones."""

    class Args(Arguments):
        require: Literal["none", "zone", "node"] = Field(
            "none", description="How near its datasets a pod must be, unless it says otherwise."
        )
        topology_key: str = Field(ZONE, description="The node label that makes a zone.")
        zone_score: float = Field(50, ge=0, le=100, description="A node with the data scores 100.")

    args: Args
    normalized = True
    monotonic = True

    def __init__(self) -> None:
        self._groups: object = None
        self._indexed = 0
        self._codes: dict[str, list[int]] = {}

    def pre_filter(self, pod: Pod) -> tuple[str, list[Dataset]] | Reject | Skip:
        require = pod.annotations.get(REQUIRE, "").strip().lower() or self.args.require
        if require not in ("none", "zone", "node"):
            text = f"annotation {REQUIRE} must be none, zone or node, not {quoted(require)}"
            return Reject(text, unresolvable=True)
        try:
            datasets = self._datasets(pod)
        except BadInput as error:
            return Reject(str(error), unresolvable=True)
        return (require, datasets) if datasets and require != "none" else SKIP

    def filter_nodes(
        self, _pod: Pod, nodes: Nodes, state: tuple[str, list[Dataset]]
    ) -> Iterator[Rejection]:
        require, datasets = state
        for name, holders in datasets:
            near, fault = (
                (holders, "didn't hold")
                if require == "node"
                else (self._zones_of(holders), "were outside the zones of")
            )
            yield Rejection(~nodes.pick(near), f"node(s) {fault} dataset {name}", unresolvable=True)

    def pre_score(self, pod: Pod, _nodes: Nodes) -> list[Dataset] | Skip:
        try:
            return self._datasets(pod) or SKIP
        except BadInput:  # The filter reports it.
            return SKIP

    def score_nodes(self, _pod: Pod, nodes: Nodes, datasets: list[Dataset]) -> Floats:
        total = np.zeros(len(nodes))
        for _, holders in datasets:
            nearby = nodes.pick(self._zones_of(holders)) * self.args.zone_score
            total += np.where(nodes.pick(holders), 100, nearby)
        return np.minimum(total / len(datasets), 100)

    def notes(self, pod: Pod) -> list[str]:
        try:
            missing = [name for name, holders in self._datasets(pod) if not holders.any()]
        except BadInput:
            return []
        return [
            f"no node holds dataset {name}: none has the label {OURS}{name}" for name in missing
        ]

    def _datasets(self, pod: Pod) -> list[Dataset]:
        """Those that the pod names, and its claims that Fluid has cached somewhere."""
        named, fluid = _named_by(pod), partial(self._fluid_labels, pod.namespace)
        found = [Dataset(name, self._holding(OURS + name, *fluid(name))) for name in named]
        claims = dict.fromkeys(claim.name for claim in pod.claims if claim.name not in named)
        mounted = (Dataset(name, self._holding(*fluid(name))) for name in claims)
        return found + [each for each in mounted if each.holders.any()]

    def _fluid_labels(self, namespace: str, name: str) -> list[str]:
        """Where the name is long, Fluid's label has a UID instead. It is on the claim too.

        The volume plugins watch the claims. Without them, a role may well have no right to.
        """
        claims = self.cluster.objects(VOLUME_CLAIM)
        claim = claims.get(f"{namespace}/{name}")
        if claim and f"{_REFERRING}name" in claim.labels:
            name = claim.labels[f"{_REFERRING}name"]
            namespace = claim.labels.get(f"{_REFERRING}namespace", namespace)
            claim = claims.get(f"{namespace}/{name}")
        stated = [key for key in claim.labels if key.startswith(FLUID)] if claim else []
        return stated or [f"{FLUID}{namespace}-{name}"]

    def _holding(self, *labels: str) -> Mask:
        """From one grouping for all datasets, as every claim of every pod is looked up."""
        groups = self.cluster.groups("datasets", _dataset_labels)
        if groups is not self._groups:
            self._groups, self._indexed, self._codes = groups, 0, {}
        for code in range(self._indexed, len(groups.values)):
            for label in groups.values[code] or ():
                self._codes.setdefault(label, []).append(code)
        self._indexed = len(groups.values)
        table = np.zeros(len(groups.values), np.bool_)
        table[[code for label in labels for code in self._codes.get(label, ())]] = True
        return table.take(groups.codes)

    def _zones_of(self, holders: Mask) -> Mask:
        zones = self.cluster.label(self.args.topology_key)
        return holders | ((zones.totals(holders) > 0).take(zones.codes) & (zones.codes > 0))


def _dataset_labels(node: Node) -> frozenset[str]:
    labels = node.labels.items()
    return frozenset(k for k, value in labels if k.startswith((OURS, FLUID)) and value != "false")


def _named_by(pod: Pod) -> list[str]:
    names = list(dict.fromkeys(pod.annotations.get(DATASETS, "").replace(",", " ").split()))
    if len(names) > MAX_DATASETS:
        raise BadInput(f"annotation {DATASETS} names more than {MAX_DATASETS} datasets")
    for name in names:
        if not _LABEL_NAME.fullmatch(name):
            raise BadInput(f"annotation {DATASETS} must list names, as in a,b: not {quoted(name)}")
    return names
