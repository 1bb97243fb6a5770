"""The bind verb: wait for permits and for the gang, post the Binding, and settle the claim."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.gangs.barrier import Barriers
from pilotage.engine.history import Objection
from pilotage.engine.ledger import Claim, End, Ledger
from pilotage.engine.placement.rankings import Rankings
from pilotage.engine.reserve import Reserver
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.tasks import Tasks
from pilotage.engine.units import Units
from pilotage.framework import Api, ApiError, Reject
from pilotage.model import POD, Pod

# As many as the API client has connections. Binds queue here, where they can still be dropped.
BINDS_AT_ONCE = 16
PERMIT_SECONDS = 600.0
HOOK_SECONDS = 120.0
# How long a sent bind waits for the watch before its pod is read, and how long after a failed read.
CONFIRM_SECONDS = 30.0
RETRY_SECONDS = 1.0

_GIVEN_UP = "kube-scheduler stopped waiting for the bind"

# Returns once the caller has gone, which drops a bind that is not yet sent.
HangUp = Callable[[], Awaitable[object]]


class Binder:
    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        api: Api,
        clock: Clock,
        ledger: Ledger,
        units: Units,
        reserver: Reserver,
        barriers: Barriers,
        rankings: Rankings,
        tasks: Tasks,
    ) -> None:
        self._cluster, self._profiles, self._api, self._clock = cluster, profiles, api, clock
        self._ledger, self._units, self._reserver = ledger, units, reserver
        self._barriers, self._rankings, self._tasks = barriers, rankings, tasks
        self._slots = asyncio.Semaphore(BINDS_AT_ONCE)

    async def bind(
        self, key: str, uid: str, node_name: str, hang_up: HangUp | None = None
    ) -> list[Objection]:
        """Returns what audited plugins had against a bind that this call made."""
        pod = await self._find(key, uid)
        if pod.node_name:
            if pod.node_name != node_name:
                raise AttemptError(f"pod {key} is already bound to {pod.node_name}")
            return []
        member = self._units.track(pod)
        claim = self._reserver.claim_for_bind(member, pod, node_name)
        annotations, objections = self._rankings.at_bind(member, pod, node_name)
        annotations |= {
            key: value
            for key, value in claim.pod.annotations.items()
            if pod.annotations.get(key) != value
        }
        try:
            if self._may_wait(claim):
                await self._prepare(claim, annotations, hang_up)
            else:
                await self._take_slot(claim)
            if not claim.sent and claim.end is not End.BOUND:
                raise AttemptError(claim.why)
            if claim.sent:
                await self._send(pod, claim, annotations)
        except AttemptError as error:
            if claim.confirm_at == math.inf:
                self._ledger.release(claim, why=str(error))
            raise
        except BaseException:
            if claim.sent:
                self._confirm_in(CONFIRM_SECONDS, claim)
            else:
                self._ledger.release(claim, why=_GIVEN_UP)
            raise
        if self._profiles.of(pod).hooks("post_bind"):
            self._tasks.start(self._post_bind(claim.pod))
        return objections

    def confirm_overdue(self, now: float) -> None:
        """Ask about the binds that the watch has not shown, so that no claim stays for ever."""
        for claim in self._ledger.claims.values():
            if claim.confirm_at <= now:
                claim.confirm_at = math.inf
                self._tasks.start(self._confirm(claim))

    async def _find(self, key: str, uid: str) -> Pod:
        cached, member = self._cluster.pods.get(key), self._units.members.get(uid or key)
        if cached and uid in ("", cached.uid) and not cached.pending:
            pod: Pod | None = cached
        elif member and member.attempted and member.attempted.key == key:
            pod = member.attempted
            if member.error:
                raise AttemptError(member.error)
        elif cached and uid in ("", cached.uid):
            pod = cached
        else:
            pod = await self._read(key)
        if pod is None:
            raise AttemptError(f"pod {key} does not exist")
        if uid not in ("", pod.uid):
            raise AttemptError(f"pod {key} has the UID {pod.uid}, not {uid}")
        if not (pod.pending or pod.node_name):
            raise AttemptError(f"pod {key} is being deleted, or has finished")
        return pod

    async def _read(self, key: str) -> Pod | None:
        try:
            pod = await self._api.read(POD, key)
        except ApiError as error:
            raise AttemptError(f"pod {key} cannot be read: {error}") from None
        # The watch may have overtaken the read.
        cached = self._cluster.pods.get(key)
        return (
            cached
            if pod and cached and cached.uid == pod.uid and not cached.pending
            else pod and self._cluster.resolved(pod)
        )

    def _may_wait(self, claim: Claim) -> bool:
        """Most binds go out at once, and are spared the means of interrupting them."""
        hooks, plan = self._profiles.of(claim.pod).hooks, self._units.members[claim.pod.uid].plan
        return bool(plan or hooks("permit") or hooks("pre_bind") or self._slots.locked())

    async def _prepare(
        self, claim: Claim, annotations: dict[str, str], hang_up: HangUp | None
    ) -> None:
        """Everything before the point of no return. It ends at once if the claim does."""
        pipeline, placed = self._profiles.of(claim.pod), claim.pod
        with suppress(TimeoutError), self._dropping(claim, hang_up):
            async with asyncio.timeout(None) as scope:
                with _interrupting(claim, scope):
                    for hook in pipeline.hooks("permit"):
                        await _ask(hook, PERMIT_SECONDS, placed)
                    if not claim.end:
                        await self._barriers.wait(self._units.members[placed.uid])
                    for hook in pipeline.hooks("pre_bind"):
                        added = await _ask(hook, HOOK_SECONDS, placed)
                        annotations.update(added if isinstance(added, Mapping) else {})
                    await self._take_slot(claim)

    async def _take_slot(self, claim: Claim) -> None:
        await self._slots.acquire()
        claim.sent = not claim.end
        if not claim.sent:
            self._slots.release()

    async def _send(self, pod: Pod, claim: Claim, annotations: Mapping[str, str]) -> None:
        node_name = claim.pod.node_name
        try:
            try:
                for hook in self._profiles.of(pod).hooks("bind"):
                    if await _ask(hook, HOOK_SECONDS, claim.pod) is True:
                        break
                else:
                    await self._api.bind(pod, node_name, annotations)
            finally:
                self._slots.release()
        except ApiError as error:
            if error.definite or not await self._confirm(claim):
                raise AttemptError(f"binding {pod.key} to {node_name} failed: {error}") from None
        if not claim.end:
            self._confirm_in(CONFIRM_SECONDS, claim)

    async def _confirm(self, claim: Claim) -> bool:
        """Read the pod to learn what became of a bind. The claim stays while that is unknown."""
        try:
            pod = await self._api.read(POD, claim.pod.key)
        except ApiError:
            self._confirm_in(RETRY_SECONDS, claim)
            return claim.end is End.BOUND
        if pod and (pod.uid, pod.node_name) == (claim.pod.uid, claim.pod.node_name):
            self._confirm_in(CONFIRM_SECONDS, claim)
            return True
        self._ledger.release(claim, End.FAILED if pod and pod.uid == claim.pod.uid else End.DELETED)
        return False

    async def _post_bind(self, pod: Pod) -> None:
        for hook in self._profiles.of(pod).hooks("post_bind"):
            with suppress(PluginError):
                await hook.wait(HOOK_SECONDS, pod, pod.node_name)

    def _confirm_in(self, seconds: float, claim: Claim) -> None:
        claim.confirm_at = self._clock.now() + seconds

    @contextmanager
    def _dropping(self, claim: Claim, hang_up: HangUp | None) -> Iterator[None]:
        """A Binding that is on its way is settled by its answer, whether or not anyone listens."""

        def drop(hung_up: asyncio.Future[object]) -> None:
            if not (hung_up.cancelled() or claim.sent):
                self._ledger.release(claim, why=_GIVEN_UP)

        listening = asyncio.ensure_future(hang_up()) if hang_up else asyncio.Future[object]()
        listening.add_done_callback(drop)
        try:
            yield
        finally:
            listening.cancel()


@contextmanager
def _interrupting(claim: Claim, scope: asyncio.Timeout) -> Iterator[None]:
    def interrupt(_claim: Claim) -> None:
        scope.reschedule(0)

    claim.on_end.append(interrupt)
    try:
        yield
    finally:
        claim.on_end.remove(interrupt)


async def _ask(hook: Hook, seconds: float, placed: Pod) -> object:
    answer = await hook.wait(seconds, placed, placed.node_name)
    if isinstance(answer, Reject):
        raise AttemptError(f"{hook.plugin} refused the bind: {answer.text}")
    return answer
