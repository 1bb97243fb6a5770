"""The churn's verdicts, by plain arithmetic on its history. Nothing here comes from Pilotage."""

from itertools import combinations, pairwise

from tests.support.churn.history import GPU

QUOTA_NAMESPACE, QUOTA_NODES, QUOTA_GPUS = "ml", {"pool": "a100"}, 7
SHARE_NAMESPACE, SHARE_NODES, SHARE_PERCENT = "shop", {"capacity": "spot"}, 40
# A decision may rest on any state of so many seconds before its effect shows.
LAG_SECONDS = 3.0
# A pod that is nominated or bound this soon may have had a claim on its node already.
CLAIM_SECONDS = 10.0


def _is_on(state, pod, labels):
    return labels.items() <= state.nodes[pod.node].labels.items()


def _under_quota(state, pod):
    return pod.namespace == QUOTA_NAMESPACE and GPU in pod.asks and _is_on(state, pod, QUOTA_NODES)


def exceeded(state, pod, others):
    """The limits that the pod breaks on its node, beside the other pods."""
    pods = [pod, *others]
    for resource in pod.asks:
        held = sum(each.asks.get(resource, 0) for each in pods if each.node == pod.node)
        if held > (offered := state.nodes[pod.node].offers.get(resource, 0)):
            yield f"{pod.node} holds {held} of {offered} {resource}"
    if _under_quota(state, pod):
        held = sum(each.asks[GPU] for each in pods if _under_quota(state, each))
        if held > QUOTA_GPUS:
            yield f"the quota holds {held} of {QUOTA_GPUS} GPUs"
    if pod.namespace == SHARE_NAMESPACE and _is_on(state, pod, SHARE_NODES):
        held = sum(each.owner == pod.owner and _is_on(state, each, SHARE_NODES) for each in pods)
        if held > (allowed := state.replicas.get(pod.owner, 0) * SHARE_PERCENT // 100):
            yield f"{pod.owner} has {held} replicas of a share of {allowed}"


def _in_doubt(state):
    """After a restart, Pilotage rightly takes a node that has returned for one of the share's."""
    returned = {n: each for n, each in state.nodes.items() if each.returned}
    doubted = {n: each._replace(labels=SHARE_NODES | each.labels) for n, each in returned.items()}
    return state._replace(nodes=state.nodes | doubted)


def _layout(state, unit, others):
    """A gang's members are alike, so filling one node after another finds a layout if any does."""
    first = unit[0]
    nodes = {n: each for n, each in state.nodes.items() if each.open}
    nodes = {n: each for n, each in nodes.items() if first.selector.items() <= each.labels.items()}
    fellows = [each for each in others if first.topology and each.owner == first.owner]
    domains = {state.nodes[each.node].labels.get(first.topology) for each in fellows}
    for domain in domains or {each.labels.get(first.topology) for each in nodes.values()}:
        placed = []
        for name in (n for n, each in nodes.items() if each.labels.get(first.topology) == domain):
            member = first._replace(node=name)
            while len(placed) < len(unit) and not any(exceeded(state, member, others + placed)):
                placed.append(member)
        if len(placed) == len(unit):
            return placed
    return []


def _waiting_units(state):
    """For each workload, the pending pods that must start together: one, or what its gang lacks."""
    waiting = {}
    for pod in state.pods.values():
        if pod.waits:
            waiting.setdefault(pod.owner, []).append(pod)
    for owner, pods in waiting.items():
        started = sum(each.stays and each.owner == owner for each in state.pods.values())
        lacking = max(pods[0].size - started - len(state.succeeded.get(owner, ())), 1)
        if lacking <= len(pods):
            yield pods[:lacking]


def _lately(states, index):
    """This state, and those before it that a decision may have seen."""
    for at in range(index, 0, -1):
        yield states[at]
        if states[at].time < states[index].time - LAG_SECONDS:
            return


def _turning(states, field):
    """Each pod whose field has just been set, with the index of the state."""
    for index, (before, state) in enumerate(pairwise(states), 1):
        old, new = before.pods.get(state.changed), state.pods.get(state.changed)
        if old and new and getattr(new, field) and not getattr(old, field):
            yield index, new


def binds(states):
    return list(_turning(states, "node"))


def victims(states):
    """kube-scheduler also marks a pod that was being deleted anyway, which loses nothing."""
    marked = _turning(states, "victim")
    return [(i, pod) for i, pod in marked if not states[i - 1].pods[pod.name].terminating]


def ungated(states):
    return list(_turning(states, "ungated"))


def limits_exceeded(states):
    for index, pod in binds(states):
        desired = max(each.replicas.get(pod.owner, 0) for each in _lately(states, index))
        state = states[index]._replace(replicas={pod.owner: desired})
        others = [each for each in state.pods.values() if each.holds and each is not pod]
        for limit in exceeded(state, pod, others):
            yield f"limit exceeded: with {pod.name}, {limit}"


def left_waiting(state, queue=False):
    """For a cluster that has had time to settle."""
    holding = [each for each in state.pods.values() if each.holds]
    for unit in _waiting_units(state):
        cases = _with_reservations(state, unit, holding) if queue else [state]
        if all(_layout(_in_doubt(each), unit, holding) for each in cases):
            what = "gang left short" if unit[0].size else "pod left waiting"
            yield f"{what}: {len(unit)} of {unit[0].owner} would fit. {unit[0].message}"


def _with_reservations(state, unit, holding):
    """The cluster without each set of nodes that the units ahead may have reserved.

    One may reserve if the end of Jobs' pods would give it room, and takes a node a member at most.
    """
    lasting, first = [each for each in holding if each.restarts and each.stays], unit[0]
    ahead = [
        other
        for other in _waiting_units(state)
        if other[0].owner != first.owner
        and min((-each.priority, each.created) for each in other)
        <= (-first.priority, _newest(unit))
        and _layout(state, other, lasting)
    ]
    usable = [
        name
        for name in state.nodes
        if any(_is_on(state, other[0]._replace(node=name), other[0].selector) for other in ahead)
    ]
    for names in combinations(usable, min(sum(map(len, ahead)), len(usable))):
        closed = {name: state.nodes[name]._replace(open=False) for name in names}
        yield state._replace(nodes=state.nodes | closed)


def _newest(unit):
    return max(each.created for each in unit)


def needless_victims(states):
    gone = set()
    for index, victim in victims(states):
        claims = _claims(states, index)
        if not any(_is_needed(each, victim, gone, claims) for each in _lately(states, index - 1)):
            yield f"needless victim: {victim.name} on {victim.node}, at {states[index].time:.2f}"
        gone.add(victim.name)


def _claims(states, index):
    """The node that each pod is nominated or bound to next."""
    found = {}
    for state in states[index:]:
        if state.time > states[index].time + CLAIM_SECONDS:
            break
        for pod in state.pods.values():
            if node := pod.node or pod.nominated:
                found.setdefault(pod.name, node)
    return found


def _is_needed(state, victim, gone, claims):
    """Some pod or gang of higher priority has no room, and all of it gets room by preempting.

    Pods that are leaving, and earlier victims, count as gone. Others' claims count as taken.
    """
    staying = [each for each in state.pods.values() if each.stays and each.name not in gone]
    claimed = [
        each._replace(node=node)
        for each in state.pods.values()
        if each.waits and (node := each.nominated or claims.get(each.name)) in state.nodes
    ]
    for unit in _waiting_units(state):
        first = unit[0]
        beside = first._replace(node=victim.node)
        if first.priority <= victim.priority or not _is_on(state, beside, first.selector):
            continue
        # The unit is the last of its workload to get room, so its siblings' claims count too.
        waiting = sum(each.waits and each.owner == first.owner for each in state.pods.values())
        siblings = [each for each in claimed if each.owner == first.owner]
        rivals = [each for each in claimed if each.owner != first.owner]
        spare = waiting - len(unit)
        peers = [each for each in staying if each.priority >= first.priority]
        ahead = combinations(siblings, min(spare, len(siblings)))
        crowds = [[*staying, *rivals, *each] for each in ahead]
        crowds.append(_served_first(_in_doubt(state), unit, staying + rivals))
        has_room = all(_layout(_in_doubt(state), unit, each) for each in crowds)
        if not has_room and _layout(state, unit, peers):
            return True
    return False


def _served_first(state, unit, others):
    """Adds the pods that may come before the unit, where they fit: a claim need not show."""
    others, served = list(others), {each.name for each in (*unit, *others)}
    for other in _waiting_units(state):
        if other[0].priority < unit[0].priority:
            continue
        pods = [each for each in state.pods.values() if each.waits and each.owner == other[0].owner]
        pods = [each for each in pods if each.name not in served]
        while len(pods) >= len(other) and (placed := _layout(state, pods[: len(other)], others)):
            others, pods = others + placed, pods[len(other) :]
    return others
