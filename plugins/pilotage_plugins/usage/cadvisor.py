"""The default queries, on the kubelets' cAdvisor series."""

import json
import re

from pilotage_plugins.usage.sample import Resource

POD_LABELS = ("namespace", "pod")

_CONTAINERS = '{container!="",container!="POD"}'
# The kubelet's cAdvisor reads a living container well within this time.
_DEAD_AFTER_SECONDS = 45


def default_queries(*labels: str) -> dict[Resource, str]:
    """Sums by these labels. A container counts once, even if it was restarted or scraped twice."""
    by = ", ".join(map(_spelt, labels))
    container = ", ".join(map(_spelt, dict.fromkeys((*labels, *POD_LABELS, "container"))))
    cpu = f"rate(container_cpu_usage_seconds_total{_CONTAINERS}[2m])"
    memory = f"container_memory_working_set_bytes{_CONTAINERS}"
    # cAdvisor dates its own samples, so Prometheus repeats a dead container's last for 5 minutes.
    # Comparing with the newest sample beside it suits any scrape interval, and any node's clock.
    newest = f"max by ({by}) (timestamp({memory}))"
    alive = f"timestamp({memory}) > on ({by}) group_left () ({newest} - {_DEAD_AFTER_SECONDS})"
    return {
        "cpu": f"sum by ({by}) (max by ({container}, id) ({cpu}))",
        "memory": f"sum by ({by}) (max by ({container}) ({memory} and ({alive})))",
    }


def _spelt(label: str) -> str:
    """Prometheus 3 takes a name with dots, in quotes."""
    return label if re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label) else json.dumps(label)
