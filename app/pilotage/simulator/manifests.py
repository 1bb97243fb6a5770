"""Reading the files that a what-if applies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pilotage.files.objects import files_of, name_of, read_objects
from pilotage.framework import some_of
from pilotage.model import BadInput, Json, Kind
from pilotage.model.fields import Fields
from pilotage.offline import spelling
from pilotage.offline.kinds import KindTable, check_kind, title_of, workload_kind
from pilotage.offline.loader import warn_once
from pilotage.simulator.workloads import MAX_PODS, Workload, read_workload

# A custom resource with one of these in its spec has pods, though it may have no template.
_SIZES = ("replicas", "instances", "workloadRef", "driver", "predictor", "nodeSets")


@dataclass
class Manifests:
    """The files' workloads, and their other objects with the file that each came from.

    With `as_written`, bare pods are among the others, and no controller acts on those.
    """

    namespace: str = "default"
    as_written: bool = False
    workloads: list[Workload] = field(default_factory=list)
    others: list[tuple[Json, str]] = field(default_factory=list)

    @classmethod
    def read(
        cls, paths: Iterable[Path], namespace: str, *, as_written: bool = False
    ) -> "Manifests":
        found, workloads, unnamed = cls(namespace, as_written), {}, 0
        for file in (each for path in paths for each in files_of(path)):
            for raw in read_objects(file):
                kind = workload_kind(raw)
                _proofread(raw, kind, name_of(file))
                if kind is None or (as_written and kind == "Pod"):
                    found.others.append((raw, name_of(file)))
                    continue
                workload = read_workload(kind, raw, namespace, name_of(file))
                if not raw["metadata"].get("name"):
                    workload.name += f"-{unnamed}"
                    unnamed += 1
                workloads[str(workload)] = workload
        found.workloads = list(workloads.values())
        if (total := sum(each.replicas for each in found.workloads)) > MAX_PODS:
            raise BadInput(f"the files ask for {total:,} pods, and the limit is {MAX_PODS:,}")
        return found

    def nothing(self, paths: Iterable[Path], problem: str) -> BadInput:
        """The error for files that lack what was asked for, with the kinds that they have."""
        kinds = list(dict.fromkeys(raw["kind"] for raw, _ in self.others))
        only = f", only {some_of(kinds, 6)}" if kinds else ""
        return BadInput(f"{', '.join(map(name_of, paths))}: {problem}{only}")

    def passed_over(self, kinds: Iterable[Kind[Any]]) -> tuple[list[str], list[str]]:
        """The custom workloads, and the kinds of the other custom resources that nothing reads."""
        table, workloads, others = KindTable(kinds), [], []
        for raw, _ in self.others:
            group, spec = str(raw.get("apiVersion")).rpartition("/")[0], raw.get("spec")
            custom = "." in group and not group.endswith(".k8s.io") and not table.of(raw)
            sized = custom and isinstance(spec, dict) and not spec.keys().isdisjoint(_SIZES)
            if sized or (not workload_kind(raw) and any(_pod_specs(raw))):
                workloads.append(title_of(raw))
            elif custom:
                others.append(raw["kind"][:80])
        return workloads, list(dict.fromkeys(others))


def _proofread(raw: Json, kind: str | None, source: str) -> None:
    try:
        check_kind(raw)
        if kind:
            (spelling.POD_SHAPE if kind == "Pod" else spelling.WORKLOAD_SHAPE).check(Fields(raw))
            for spec in _pod_specs(raw):
                spelling.check_resource_names(spec)
    except BadInput as error:
        raise BadInput(f"{source}: {title_of(raw)}: {error}") from None
    if not kind and any(_pod_specs(raw)):
        warn_once(f"{source}: {title_of(raw)} is passed over: only its controller knows its pods")


def _pod_specs(value: object, path: str = "") -> Iterator[Fields]:
    """Whatever has a list of containers, down to the depth of any pod template."""
    if path.count(".") + path.count("[") > 12:
        return
    if isinstance(value, list):
        for i, each in enumerate(value):
            yield from _pod_specs(each, f"{path}[{i}]")
    elif isinstance(value, dict) and isinstance(value.get("containers"), list):
        yield Fields(value, path)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _pod_specs(each, f"{path}.{key}".removeprefix("."))
