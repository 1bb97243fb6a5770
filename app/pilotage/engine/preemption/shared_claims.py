"""Pods that share a resource claim, which takes or frees its devices only once for all of them."""

from collections.abc import Iterable, Iterator, Sequence

from pilotage.model import Pod


def each_claim_once(pods: Iterable[Pod]) -> Iterator[Pod]:
    """The pods, with each shared claim and its GPUs left only to the first that has it."""
    seen: set[str] = set()
    for pod in pods:
        if not (spec := pod.spec).shared_claims:
            yield pod
            continue
        kept = tuple(each for each in spec.claimed if each.shared not in seen)
        names = tuple(each.entry for each in kept)
        sources = tuple(each for each in spec.claim_sources if each.name in names)
        seen.update(spec.shared_claims)
        left = pod.with_spec(claim_sources=sources, resource_claims=names)
        yield left.claiming(kept, spec.shared_claims)


def joined_by_gpus(groups: Sequence[Sequence[Pod]]) -> Sequence[Sequence[Pod]]:
    """Groups that share a claim's GPUs become one, in the place of the last of them."""
    if not any(pod.spec.shared_claims for group in groups for pod in group):
        return groups
    joined: list[tuple[set[str], list[Pod]]] = []
    for group in groups:
        keys = {c.shared for pod in group for c in pod.spec.claimed if c.shared and c.gpus}
        pods = list(group)
        for other in [each for each in joined if not keys.isdisjoint(each[0])]:
            joined.remove(other)
            keys, pods = keys | other[0], other[1] + pods
        joined.append((keys, pods))
    return [list(each_claim_once(pods)) for _, pods in joined]
