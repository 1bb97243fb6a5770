"""A short round of `make churn`."""

from tests.support.churn.rounds import run_round


def test_a_short_churn_has_no_faults(tmp_path, mode):
    faults, counts = run_round(tmp_path, seed=3, mode=mode, steps=20)
    assert faults == [], f"the logs and the history are in {tmp_path}"
    assert counts["binds"] > 20
    assert counts["binds in gangs"] > 0
    assert counts["victims"] > 0
    assert counts["calls replayed"] > 2 * counts["binds"] - 20
