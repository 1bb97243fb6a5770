"""What the real API server says when it refuses reaches whoever asked."""

import pytest

from pilotage.framework import ApiError
from pilotage.kube.actions import LiveApi
from pilotage.kube.client import Client
from pilotage.kube.kubeconfig import find_connection
from pilotage.model import POD
from pilotage.testing import node, pod
from tests.support.objects import budget, running


@pytest.mark.anyio
async def test_a_refused_eviction_names_the_budget(plane):
    labels = {"app": "db"}
    plane.create(node("a"), budget("keep-the-db", labels, 0))
    (victim,) = plane.create(running(pod("db-0", labels=labels, node="a")))
    client = Client(find_connection(plane.kubeconfig, None))
    try:
        with pytest.raises(ApiError, match=r"Cannot evict.* budget keep-the-db .*\(HTTP 429\)"):
            await LiveApi(client).evict(POD.parse(victim), dry_run=True)
    finally:
        await client.close()
