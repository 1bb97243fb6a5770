"""Run no more licensed pods than there are seats, as set in a ConfigMap.

    kubectl -n licences create configmap seats --from-literal=matlab=3

A pod takes a seat with the label `licence: matlab`. Pilotage needs to list and watch that one
ConfigMap, as in seat_limit_role.yaml.
"""

from collections.abc import Iterator

from pilotage.framework import Arguments, Plugin, Pod, Reject
from pilotage.model import CONFIG_MAP


class SeatLimit(Plugin):
    """Caps the pods of each licence at the number in a ConfigMap."""

    class Args(Arguments):
        namespace: str = "licences"
        config_map: str = "seats"
        label: str = "licence"

    args: Args
    # With `decides`, this makes the limit hold in a burst too.
    recheck = True

    def __init__(self) -> None:
        self._seats = CONFIG_MAP.only(namespace=self.args.namespace, name=self.args.config_map)
        self.kinds = (self._seats,)
        self._taken = self.cluster.tally(self._holdings)

    def decides(self, pod: Pod) -> bool:
        return self.args.label in pod.labels

    def pre_filter(self, pod: Pod) -> Reject | None:
        if (licence := pod.labels.get(self.args.label)) is None:
            return None
        key = f"{self.args.namespace}/{self.args.config_map}"
        found = self.cluster.objects(self._seats).get(key)
        seats = found.data.get(licence, "").strip() if found else ""
        if not seats.isdecimal():
            # Without a number, no seat is known to be free.
            return Reject(f"ConfigMap {key} has no number of {licence} seats", unresolvable=True)
        if (taken := int(self._taken.column(licence).sum())) >= int(seats):
            return Reject(f"no {licence} seat is free", detail=f"{taken} of {seats} are taken")
        return None

    def _holdings(self, pod: Pod) -> Iterator[tuple[str, int]]:
        if (licence := pod.labels.get(self.args.label)) is not None:
            yield licence, 1
