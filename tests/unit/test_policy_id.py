"""A policy's id, and noticing that the files on disk have another."""

import pytest
from structlog.testing import capture_logs

from pilotage.framework.policy import load_policy
from pilotage.server.policy_watch import PolicyWatch

POLICY = "mode: decide\nload: [rule.py]\n"
RULE = """from pilotage.framework import filter_plugin

@filter_plugin
def anywhere(pod, node):
    return None
"""


def written(folder, policy=POLICY, rule=RULE):
    folder.mkdir(exist_ok=True)
    (folder / "rule.py").write_bytes(rule.encode())
    (folder / "policy.yaml").write_bytes(policy.encode())
    return folder / "policy.yaml"


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({}, True),
        ({"policy": '# ours\n{"load": ["./rule.py"], "mode": "decide"}'}, True),
        ({"policy": POLICY + "extenderWeight: 5\n"}, True),
        ({"rule": RULE.replace("\n", "\r\n")}, True),
        ({"policy": POLICY + "extenderWeight: 6\n"}, False),
        ({"rule": RULE.replace("return None", "pass")}, False),
    ],
)
def test_the_id_follows_what_the_policy_and_its_files_say(tmp_path, change, same):
    first, second = written(tmp_path / "a"), written(tmp_path / "b", **change)
    assert (load_policy(first).id == load_policy(second).id) == same


def test_each_change_on_disk_is_logged_once_and_never_run(tmp_path):
    watch = PolicyWatch(load_policy(written(tmp_path)))

    def levels():
        with capture_logs() as lines:
            watch.look()
            watch.look()
        return [line["log_level"] for line in lines], watch.outdated

    assert levels() == ([], False)
    written(tmp_path, rule=RULE + "raise SystemExit")
    assert levels() == (["warning"], True)
    (tmp_path / "rule.py").unlink()
    assert (*levels(), watch.on_disk) == (["warning"], True, "unreadable")
    written(tmp_path)
    assert levels() == (["info"], False)
