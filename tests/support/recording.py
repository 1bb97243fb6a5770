"""Recording an engine in memory as `serve --record` does, and replaying it."""

import copy

from pilotage.framework.policy import parse_policy
from pilotage.offline.loader import Loader
from pilotage.recording.folder import Folder
from pilotage.recording.journal import Journal
from pilotage.recording.reading import Files
from pilotage.recording.replay import replay
from tests.support.rig import Rig
from tests.support.serving import policy


class RecordedRig(Rig):
    """Calls go to the engine directly, so there is a journal and no request files."""

    def __init__(self, path, *objects, **more):
        self.path = path
        super().__init__(*objects, **more)

    def _start(self):
        super()._start()
        self.folder = Folder(self.path, 2**24)
        self.journal = Journal(self.folder, self.engine)

    def add(self, *objects):
        loader = Loader(self.cluster, self.engine.kinds, on_read=self.journal.loaded)
        for each in objects:
            loader.add(copy.deepcopy(each), "test")
        loader.finish()

    def prioritize(self, name):
        self.engine.prioritize(self.pod(name), list(self.cluster.nodes))

    async def replay(self, mode=None, enabled=(), args=None, plugins=(), fill=None):
        """Under its own policy, unless a `mode` is given."""
        self.folder.close()
        other = mode and parse_policy(policy(mode, enabled, args), plugins=plugins)
        chosen = other or self.engine.policy
        return await replay(Files.in_folder(self.path), chosen, chosen, fill)

    async def changes(self, *args, **more):
        """By the pod's name: what it was answered, what it would be, and by which plugin."""
        assert (await self.replay())["changed"] == []
        return {
            each["pod"].partition("/")[2]: (each["was"], each["now"], each["plugin"])
            for each in (await self.replay(*args, **more))["changed"]
        }
