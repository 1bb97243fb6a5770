"""Building the engine's parts, from the lowest layer up."""

from collections.abc import Callable

from pilotage.cluster import Cluster
from pilotage.engine.binding import Binder
from pilotage.engine.clock import Clock
from pilotage.engine.gangs.barrier import Barriers
from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.gangs.membership import PodGroups
from pilotage.engine.gangs.partly_bound import PartlyBoundGangs
from pilotage.engine.history import History
from pilotage.engine.lead import Lead
from pilotage.engine.ledger import Ledger
from pilotage.engine.moves.finder import Finder
from pilotage.engine.moves.moves import Moves
from pilotage.engine.moves.places import Places
from pilotage.engine.moves.saved_moves import SavedMoves
from pilotage.engine.moves.trials import Trials
from pilotage.engine.notices import Notices
from pilotage.engine.placement.auditor import Auditor
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.native_groups import NativeGroups
from pilotage.engine.placement.rankings import Rankings
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.broken_gangs import BrokenGangs
from pilotage.engine.preemption.evictions import Evictions
from pilotage.engine.preemption.leaving import Leaving
from pilotage.engine.preemption.preemption import Preemption
from pilotage.engine.preemption.saved_plans import SavedPlans
from pilotage.engine.preemption.verb import PreemptVerb
from pilotage.engine.queue.admission import Admission
from pilotage.engine.queue.entries import Order
from pilotage.engine.queue.gates import Gates
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.queue.listing import Listing
from pilotage.engine.queue.moving import Moving
from pilotage.engine.queue.patches import Patches
from pilotage.engine.queue.queue import Queue
from pilotage.engine.queue.recalls import Recalls
from pilotage.engine.queue.reclaiming import Reclaiming
from pilotage.engine.queue.reservations import Reservations
from pilotage.engine.queue.searches import Searches
from pilotage.engine.queue.showing import Showing
from pilotage.engine.queue.visits import Visits
from pilotage.engine.queue.waking import Waker
from pilotage.engine.recovery import Recovery
from pilotage.engine.reserve import Reserver
from pilotage.engine.runtime.listeners import Listeners
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.tasks import Tasks
from pilotage.engine.uncached import UncachedNodes
from pilotage.engine.units import Units
from pilotage.framework import Api
from pilotage.framework.policy import Policy


class Parts:
    """Each part is handed only what it uses.

    With `wakes`, waiting pods are sent patches. Without `holds_room`, no claim is made unasked.
    """

    def __init__(
        self,
        policy: Policy,
        cluster: Cluster,
        api: Api,
        seed: int | None,
        now: Callable[[], float],
        *,
        wakes: bool,
        holds_room: bool,
    ) -> None:
        self.cluster, self.lead, self.uncached = cluster, Lead(), UncachedNodes()
        self.holds_room, self.live = holds_room, api.live
        self.clock = clock = Clock(now)
        self.tasks = tasks = Tasks()
        # Apart from the others, because a simulation need not wait for these at each step.
        self.after_binds = Tasks()
        self.history = history = History()
        self.profiles = profiles = Profiles(policy, cluster, api, clock)
        self.listeners = Listeners(
            h for each in profiles.with_audited for h in each.hooks("on_event")
        )

        self.ledger = ledger = Ledger(cluster, clock)
        self.groups = groups = PodGroups(profiles, clock)
        self.units = units = Units(cluster, clock, ledger, groups, profiles.queues)
        self.evaluator = evaluator = Evaluator(cluster, profiles, ledger, units, seed)
        taken_over = policy.source.take_over
        self.native_groups = NativeGroups(cluster, ledger, evaluator, taken_over)
        self.auditor = Auditor(cluster, profiles, evaluator)
        self.rankings = Rankings(policy, cluster, self.auditor)
        self.planner = planner = Planner(cluster, clock, ledger, units, evaluator, tasks)

        basics = cluster, profiles, clock, ledger
        self.room = room = RoomEstimates(*basics)
        self.gangs = gangs = Gangs(*basics, groups, units, evaluator, planner, room)
        self.barriers = Barriers(api, units, self.uncached, planner, gangs)
        self.partly_bound = PartlyBoundGangs(profiles, clock, ledger, groups, units, planner, gangs)

        self.leaving = Leaving(cluster, clock, planner, live=api.live)
        self.preemption = preemption = Preemption(
            *basics, groups, units, evaluator, planner, gangs, self.leaving
        )
        self.preempt_verb = PreemptVerb(cluster, clock, planner, gangs, preemption)
        self.saved_plans = saved = SavedPlans(
            cluster, api, clock, units, evaluator, planner, self.leaving
        )
        self.evictions = evictions = Evictions(
            profiles, api, clock, self.lead, units, planner, preemption, saved, history, tasks
        )
        self.broken_gangs = BrokenGangs(
            profiles, clock, ledger, groups, planner, gangs, preemption, evictions
        )

        trials = Trials(cluster, profiles, evaluator, room, gangs.placer)
        self.finder = finder = Finder(profiles, clock, groups, gangs, self.leaving, trials)
        self.places = places = Places(cluster, clock, units, evaluator, planner)
        saved_moves = SavedMoves(cluster, api, clock, trials, places)
        self.moves = Moves(
            api, clock, units, planner, evictions, history, finder, places, saved_moves
        )

        patches = Patches(api, clock, history) if wakes else None
        order = Order(profiles, clock)
        self.lanes = lanes = Lanes(profiles, clock, ledger, groups, units, gangs, room, order)
        self.gates = gates = Gates(clock, self.lead, units, patches, tasks)
        placing = evaluator, planner, gangs, room, order, lanes
        self.admission = admission = Admission(cluster, clock, units, *placing, gates)
        self.reservations = held = Reservations(cluster, clock, ledger, *placing)
        self.reclaiming = Reclaiming(
            cluster, api, clock, evaluator, planner, preemption, evictions, held, acts=wakes
        )
        self.moving = Moving(
            clock, self.lead, lanes, admission, finder, self.moves, tasks, acts=wakes, live=api.live
        )
        admission.moves_first = lambda member: (
            preemption.outranks_any(member.pod) and self.moving.spares_victims(member)
        )
        visits = Visits(clock, room, order, admission, held, self.reclaiming, self.moving)
        paced = api.live and wakes
        self.queue = Queue(clock, room, order, lanes, admission, held, visits, paced=paced)
        self.listing = Listing(profiles, clock, units, room, order, lanes, admission, held)
        self.showing = Showing(
            clock, evaluator, preemption, room, lanes, admission, gates, live=api.live
        )

        telling = paced and holds_room and policy.source.record_events
        self.notices = Notices(
            profiles, api, clock, units, planner, gangs, self.listing, history, enabled=telling
        )

        self.searches = Searches(clock)
        acting = patches, tasks
        self.waker = Waker(
            cluster, clock, units, evaluator, planner, gangs, evictions, admission, *acting
        )
        self.recalls = Recalls(
            clock, ledger, units, self.preempt_verb, admission, evictions, *acting
        )

        self.reserver = Reserver(
            *basics, self.uncached, evaluator, planner, gangs, self.partly_bound, self.after_binds
        )
        self.binder = Binder(
            cluster,
            profiles,
            api,
            clock,
            ledger,
            units,
            self.reserver,
            self.barriers,
            self.rankings,
            self.after_binds,
        )
        self.recovery = Recovery(
            cluster,
            profiles,
            ledger,
            units,
            evaluator,
            planner,
            saved,
            saved_moves,
            self.partly_bound,
            enabled=holds_room,
        )
