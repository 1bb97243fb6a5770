"""A rule holds from the first answer on, although its plugin has yet to fetch its data."""

from pilotage.testing import node, pod
from tests.support.processes import wait_for

PLUGIN = """
import asyncio
from pathlib import Path
from pilotage.framework import Plugin, Reject

class Forbidden(Plugin):
    refresh_seconds = 0.1
    names = ()

    async def refresh(self):
        source = Path(__file__).with_name("forbidden.txt")
        while (text := source.read_text()) == "slow":
            source.with_name("asked").touch()
            await asyncio.sleep(0.05)
        self.names = text.split()
        self.changed()

    def filter(self, pod, node):
        return Reject("node(s) were forbidden") if node.name in self.names else None
"""


def test_a_restart_lets_no_pod_past_a_rule_without_its_data(plane, stack, mode, tmp_path):
    (tmp_path / "forbidden.py").write_text(PLUGIN)
    (source := tmp_path / "forbidden.txt").write_text("a")
    plane.create(node("a"))
    server = stack(mode, ["Forbidden"], load=["forbidden.py"])
    plane.create(pod("web"))
    plane.wait_message("were forbidden")

    server.process.stop()
    source.write_text("slow")
    server.process.start()
    wait_for((tmp_path / "asked").exists, "the first refresh to begin")
    plane.patch(pod("web"), {"metadata": {"annotations": {"try": "again"}}})
    plane.wait_message("waiting for its plugins' first data")
    assert not server.ready()

    source.unlink()
    server.wait_ready()
    plane.wait_message("plugin Forbidden failed in refresh")
    assert plane.bound() == {}
    source.write_text("b")
    plane.wait_bound(1)
