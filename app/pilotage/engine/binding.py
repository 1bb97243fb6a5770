"""The bind verb: check the room again, wait for permits, post the Binding, settle the claim."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pilotage.engine.attempts import Attempts
from pilotage.engine.errors import AttemptError, PluginError
from pilotage.engine.gang_trades import trade
from pilotage.engine.gangs import Gangs, Plan
from pilotage.engine.hooks import Hook
from pilotage.engine.judge import Judge
from pilotage.engine.ledger import Claim, End, State
from pilotage.engine.reservations import Reservations
from pilotage.engine.tasks import Tasks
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
        self, judge: Judge, gangs: Gangs, attempts: Attempts, api: Api, tasks: Tasks
    ) -> None:
        self.reservations = Reservations(judge, tasks)
        self._judge, self._cluster, self._ledger = judge, judge.cluster, judge.ledger
        self._gangs, self._attempts, self._api, self._tasks = gangs, attempts, api, tasks
        self._slots = asyncio.Semaphore(BINDS_AT_ONCE)
        self._unconfirmed: dict[Claim, float] = {}

    async def bind(self, key: str, uid: str, node_name: str, hang_up: HangUp | None = None) -> None:
        pod = await self._find(key, uid)
        if pod.node_name:
            if pod.node_name != node_name:
                raise AttemptError(f"pod {key} is already bound to {pod.node_name}")
            return
        claim = self._claim(pod, node_name)
        annotations = dict(claim.pod.annotations.items() - pod.annotations.items())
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
            if claim not in self._unconfirmed:
                self._ledger.release(claim, why=str(error))
            raise
        except BaseException:
            if claim.sent:
                self._confirm_in(CONFIRM_SECONDS, claim)
            else:
                self._ledger.release(claim, why=_GIVEN_UP)
            raise
        if self._judge.pipeline(pod).hooks("post_bind"):
            self._tasks.start(self._post_bind(claim.pod))

    def tick(self, now: float) -> None:
        """Ask about the binds that the watch has not shown, so that no claim stays for ever."""
        for claim, due in list(self._unconfirmed.items()):
            if claim.end:
                del self._unconfirmed[claim]
            elif due <= now:
                self._unconfirmed[claim] = math.inf
                self._tasks.start(self._confirm(claim))

    async def _find(self, key: str, uid: str) -> Pod:
        cached, attempt = self._cluster.pods.get(key), self._attempts.by_uid.get(uid or key)
        if cached and uid in ("", cached.uid) and not cached.pending:
            pod: Pod | None = cached
        elif attempt and attempt.pod.key == key:
            pod = attempt.pod
            if error := attempt.error:
                raise AttemptError(error)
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
        return cached if pod and cached and cached.uid == pod.uid and not cached.pending else pod

    def _claim(self, pod: Pod, node_name: str) -> Claim:
        """All in one step, so that nothing changes between the check and the claim."""
        earlier = self._ledger.claims.get(pod.uid)
        if earlier and earlier.sent:
            raise AttemptError(f"an earlier bind of {pod.key} is still being confirmed")
        try:
            self._check_gang(pod, node_name)
            claim = self._ledger.claims.get(pod.uid)
            if not claim or (claim.state, claim.pod.node_name) != (State.RESERVED, node_name):
                claim = None
            if not claim or claim.checked != self._judge.stamp(claim.pod):
                placed = self._recheck(pod, node_name)
                if not claim or claim.pod != placed:
                    claim = self.reservations.reserve(placed)
        except AttemptError as error:
            if held := self._ledger.claims.get(pod.uid):
                self._ledger.release(held, why=str(error))
            raise
        # If the gang's plan ends while this member waits for a permit, the claim must end too.
        self._gangs.join(claim)
        claim.state, claim.expires = State.BINDING, math.inf
        return claim

    def _check_gang(self, pod: Pod, node_name: str) -> None:
        """A member whose plan is gone, say after a restart, must not be bound alone."""
        if roster := self._gangs.rosters.enrol(pod):
            course = self._gangs.course(roster, pod)
            if isinstance(course, Reject):
                raise AttemptError(course.text)
            node, domain = self._cluster.nodes.get(node_name), course.domain
            if node and domain and node.labels.get(domain.key) != domain.value:
                raise AttemptError(f"node {node_name} is outside the gang's {domain.key}")
            if node and course.node not in ("", node_name):
                trade(self._judge, roster, pod, self._cluster.only(node))

    def _recheck(self, pod: Pod, node_name: str) -> Pod:
        stranger = self._attempts.strangers.get(node_name)
        with self._judge.view(pod):
            if stranger and node_name not in self._cluster.nodes:
                self._cluster.set_node(node_name, stranger[0])
            if (node := self._cluster.nodes.get(node_name)) is None:
                raise AttemptError(f"node {node_name} is unknown to Pilotage")
            pipeline = self._judge.pipeline(pod)
            verdicts = pipeline.filter(pod, self._cluster.only(node), recheck=True)
            if verdicts.found:
                reasons = next(verdicts.failures()).text
                raise AttemptError(f"pod {pod.key} no longer fits on {node_name}: {reasons}")
            return pipeline.assign(pod, node)

    def _may_wait(self, claim: Claim) -> bool:
        """Most binds go out at once, and are spared the means of interrupting them."""
        hooks, plan = self._judge.pipeline(claim.pod).hooks, self._gangs.plan_of(claim.pod)
        return bool(plan or hooks("permit") or hooks("pre_bind") or self._slots.locked())

    async def _prepare(
        self, claim: Claim, annotations: dict[str, str], hang_up: HangUp | None
    ) -> None:
        """Everything before the point of no return. It ends at once if the claim does."""
        pipeline, placed = self._judge.pipeline(claim.pod), claim.pod
        with suppress(TimeoutError), self._dropping(claim, hang_up):
            async with asyncio.timeout(None) as scope:
                with _interrupting(claim, scope):
                    for hook in pipeline.hooks("permit"):
                        await _ask(hook, PERMIT_SECONDS, placed)
                    if not claim.end and (plan := self._gangs.join(claim)):
                        await self._gather(plan)
                    for hook in pipeline.hooks("pre_bind"):
                        added = await _ask(hook, HOOK_SECONDS, placed)
                        annotations.update(added if isinstance(added, Mapping) else {})
                    await self._take_slot(claim)

    async def _take_slot(self, claim: Claim) -> None:
        await self._slots.acquire()
        claim.sent = not claim.end
        if not claim.sent:
            self._slots.release()

    async def _gather(self, plan: Plan) -> None:
        if len(plan.arrived) == plan.needed:
            self._tasks.start(self._rehearse(plan))
        await plan.opened.wait()

    async def _rehearse(self, plan: Plan) -> None:
        """A bind is never undone, so first ask whether the API server would take all of them."""
        members = [claim.pod for claim in plan.arrived.values()] if plan.needed > 1 else []
        answers = await asyncio.gather(
            *(self._api.bind(pod, pod.node_name, {}, dry_run=True) for pod in members),
            return_exceptions=True,
        )
        for pod, answer in zip(members, answers, strict=True):
            if not isinstance(answer, ApiError):
                continue
            if answer.status == 404:
                self._gangs.forget(pod)
            # An admission webhook that cannot do dry runs answers 400, which says nothing.
            if answer.status != 400:
                self._gangs.cancel(plan, f"member {pod.name} cannot be bound: {answer}")
        if len(plan.arrived) >= plan.needed:
            self._gangs.open(plan)

    async def _send(self, pod: Pod, claim: Claim, annotations: Mapping[str, str]) -> None:
        node_name = claim.pod.node_name
        try:
            try:
                for hook in self._judge.pipeline(pod).hooks("bind"):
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
        for hook in self._judge.pipeline(pod).hooks("post_bind"):
            with suppress(PluginError):
                await hook.wait(HOOK_SECONDS, pod, pod.node_name)

    def _confirm_in(self, seconds: float, claim: Claim) -> None:
        self._unconfirmed[claim] = self._judge.now() + seconds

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
