"""From a gang's status to a layout, and from that to where one member may go."""

from dataclasses import replace
from typing import NamedTuple

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.ledger import Ledger, State
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.gang_layout import GangPlacer
from pilotage.engine.placement.request import GangLayout, GangRequest
from pilotage.engine.placement.topology.bonds import domain_around, required_domains
from pilotage.engine.plan import Domain
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import Member
from pilotage.engine.units import Units
from pilotage.framework import Reject
from pilotage.model import Pod

# A member that has been steered this often takes the nearest node that it is offered.
MAX_STEERS_FOR_CLOSENESS = 3


class Placement(NamedTuple):
    """The domain that a member must stay in, and the node that it should get, or one near it."""

    domain: Domain | None = None
    node: str = ""
    levels: tuple[str, ...] = ()


class Draft(NamedTuple):
    """A layout that would start the gang. Nothing is claimed for it yet."""

    status: GangStatus
    layout: GangLayout


class Layouts:
    """Nothing here changes the cluster or claims anything."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        clock: Clock,
        ledger: Ledger,
        units: Units,
        evaluator: Evaluator,
    ) -> None:
        self._cluster, self._profiles, self._clock, self._ledger = cluster, profiles, clock, ledger
        self._units, self._evaluator = units, evaluator

    def best(self, status: GangStatus) -> GangLayout:
        request = self.request(status)
        with self._evaluator.view(request.weakest):
            return self.placer(request).best()

    def request(self, status: GangStatus) -> GangRequest:
        """Members that are likely to come are planned first."""

        def turn(pod: Pod) -> tuple[bool, bool, float, str]:
            member = self._units.members.get(pod.uid)
            attempted = bool(member and member.attempted)
            return pod.uid not in self._ledger.claims, not attempted, pod.created, pod.key

        group, value = status.group, status.domain and status.domain.value
        members = status.to_start(sorted(status.waiting, key=turn))
        request = GangRequest(group.key, group.hook.plugin, members, status.needed, status.gang)
        return request._replace(value=value, fellows=status.placed)

    def placer(self, request: GangRequest) -> GangPlacer:
        return GangPlacer(self._cluster, self._profiles, self._ledger, self._clock, request)

    def singly(self, status: GangStatus, pod: Pod) -> GangStatus:
        """As if only this member waited. Those that are on their way to a node count as there."""
        claims = (self._ledger.claims.get(each.uid) for each in status.waiting if each is not pod)
        coming = [each.pod for each in claims if each and each.state is not State.HELD]
        gang = status.gang if status.domain else replace(status.gang, topology="")
        placed = [*status.placed, *coming]
        return replace(status, gang=gang, placed=placed, waiting=[pod], needed=1, roles=())

    def required_domain(self, status: GangStatus, pod: Pod) -> Domain | None:
        """Where a member that is placed singly must stay."""
        if not status.gang.subgroups:
            return status.domain
        fellows, plugin = self.singly(status, pod).placed, status.group.hook.plugin
        domains = required_domains(self._cluster, plugin, status.gang, fellows)
        return domains.get(pod.uid, status.domain)

    def beside_fellows(self, status: GangStatus, pod: Pod) -> Placement | Reject:
        """Where a replacement or a spare member goes.

        The first of a required subgroup goes only where those that wait with it can follow.
        """
        if not status.gang.levels:
            return Placement(status.domain)
        single = self.singly(status, pod)
        taken = {each.uid for each in single.placed}
        own = (each for each in status.gang.subgroups if each.required and pod.uid in each.members)
        mates = {uid for each in own if taken.isdisjoint(each.members) for uid in each.members}
        together = [each for each in status.waiting if each.uid in mates] or [pod]
        layout = self.best(replace(single, waiting=together, needed=len(together)))
        if len(together) > 1 and len(layout.placed) < len(together):
            text = f"the {len(together)} members of a subgroup do not fit {layout.arranged}".strip()
            return Reject(f"gang {status.group.key}: {text}: {layout.obstacle}")
        domain = self.domains_of(Draft(single, layout)).get(pod.uid, status.domain)
        node = next((each.node_name for each in layout.placed if each.uid == pod.uid), "")
        if mates and not node:
            text = f"the member fits in no domain of its subgroup: {layout.obstacle}"
            return Reject(f"gang {status.group.key}: {text}", detail=layout.detail)
        return Placement(domain, node, status.gang.levels)

    def domains_of(self, draft: Draft) -> dict[str, Domain]:
        status, layout = draft
        everyone = [*status.placed, *layout.placed]
        return required_domains(self._cluster, status.group.hook.plugin, status.gang, everyone)

    def nearest_first(
        self, member: Member, plugin: str, placement: Placement
    ) -> list[Domain | None]:
        """kube-scheduler offers a sample, so a member waits to be steered to its own domain.

        If that has failed, it may go ever farther, as far as its gang allows.
        """
        required, node_name, levels = placement
        if not (levels and (node := self._cluster.nodes.get(node_name))):
            return [required]
        widest = levels.index(required.key) + 1 if required and required.key in levels else 0
        around = (domain_around(node, plugin, levels[:n]) for n in range(len(levels), widest, -1))
        outer = required.path if required and not widest else ()
        domains = [each._replace(wider=(*outer, *each.wider)) for each in around if each]
        last = member.rejected
        gives_up = last and (last.tried or last.steers >= MAX_STEERS_FOR_CLOSENESS)
        return [*domains, required][: None if gives_up else 1]
