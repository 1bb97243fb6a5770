import pytest

from tests.support.binaries import KUBERNETES_VERSION
from tests.support.differential import run_round


@pytest.mark.skipif(
    not KUBERNETES_VERSION.startswith("1.34"), reason="Pilotage models the plugins of 1.34"
)
@pytest.mark.parametrize("seed", [2, 3], ids=["default profile", "random profile"])
def test_pilotage_judges_random_pods_as_kube_scheduler_does(plane, seed):
    cases, found = run_round(plane, seed, probes=100)
    assert found == {}
    assert sum(bool(case["scores"]) for case in cases) > 20
    assert sum(not case["feasible"] for case in cases) > 10
