"""How large a pod may be for Pilotage to place it, and how long a text that it passes on.

One thread decides for the whole cluster, so no pod may take long. Real ones are far below these.
"""

from collections.abc import Iterator
from weakref import finalize

from pilotage.model.pod import Pod
from pilotage.model.pod_spec import PodSpec

LIMITS = {
    "pod affinity and anti-affinity terms": 128,
    "topology spread constraints": 64,
    "node affinity terms": 256,
    "requirements in its selectors": 512,
    "values and namespaces in its selectors": 20_000,
    "tolerations": 256,
    "containers": 256,
    "kinds of resource": 128,
    "host ports": 1024,
}
MAX_LABELS = 1024
MAX_VOLUMES = 256

# In characters. A reply repeats a reason for every node, and so does an explanation its detail.
LONGEST_REASON = 512
LONGEST_DETAIL = 2048

# By the `id` of a spec, for as long as it exists: replicas share theirs, and hashing it is slow.
_excess_of_spec: dict[int, str] = {}


def excess(pod: Pod) -> str:
    """The first limit that the pod is past, in words. Empty if there is none."""
    if len(pod.labels) > MAX_LABELS:
        return _past("labels", len(pod.labels), MAX_LABELS)
    if (volumes := len(pod.claims) + len(pod.disks)) > MAX_VOLUMES:
        return _past("volume claims and disks", volumes, MAX_VOLUMES)
    if (found := _excess_of_spec.get(key := id(pod.spec))) is None:
        sizes = zip(LIMITS.items(), _sizes(pod.spec), strict=True)
        problems = (_past(what, size, most) for (what, most), size in sizes if size > most)
        found = _excess_of_spec[key] = next(problems, "")
        finalize(pod.spec, _excess_of_spec.pop, key)
    return found


def clipped(text: str, longest: int = LONGEST_REASON) -> str:
    """Without its middle if it is too long, since the cause often stands at the end."""
    if len(text) <= longest:
        return text
    half = (longest - 3) // 2
    return f"{text[:half]}...{text[-half:]}"


def _past(what: str, size: int, most: int) -> str:
    return f"has {size:,} {what}, and Pilotage's limit is {most:,}"


def _sizes(spec: PodSpec) -> Iterator[int]:
    """In the order of `LIMITS`."""
    near, apart, preferred = spec.pod_affinity
    pod_terms = [*near, *apart, *(term for term, _ in preferred)]
    required, wishes = spec.node_affinity
    node_terms = [*(required or ()), *(wish.term for wish in wishes)]
    selectors = [
        spec.node_selector,
        *(each.labels for each in node_terms),
        *(each.selector for each in spec.spread),
        *(each.selector for each in pod_terms),
        *(each.namespace_selector for each in pod_terms),
    ]
    requirements = [each for selector in selectors for each in selector.requirements]
    requirements += (each for term in node_terms for each in term.names)
    yield from (len(pod_terms), len(spec.spread), len(node_terms))
    yield len(requirements) + sum(len(each.match_label_keys) for each in spec.spread)
    yield sum(len(each.values) for each in requirements) + sum(
        len(each.namespaces) for each in pod_terms
    )
    yield from map(len, (spec.tolerations, spec.containers, spec.demand.requests, spec.host_ports))
