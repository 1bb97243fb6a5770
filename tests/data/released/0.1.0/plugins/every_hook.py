"""A plugin with every hook, each written as the release's API page has it."""

from pilotage.framework import Device, Finding, Fix, Gang, Plugin


class EveryHook(Plugin):
    def pre_filter(self, pod):
        return "prepared"

    def filter(self, pod, node):
        return None

    def filter_nodes(self, pod, nodes, state):
        assert state == "prepared"
        yield from ()

    def pre_score(self, pod, nodes):
        return 0

    def score(self, pod, node, state):
        return state

    def score_nodes(self, pod, nodes):
        return [0] * len(nodes)

    def normalize_score(self, pod, scores):
        return scores

    def decides(self, pod):
        return False

    def assign(self, pod, node):
        return {}

    def gang_name(self, pod):
        return pod.labels.get("every-hook")

    def gang(self, pod, members):
        return Gang(len(members), timeout_seconds=60, topology="")

    def protects(self, pod, victim, others):
        return False

    def queue_key(self, pod):
        return 0

    def add_pod(self, pod, node): ...
    def remove_pod(self, pod, node): ...
    def reserve(self, pod, node_name): ...
    async def permit(self, pod, node_name): ...
    async def pre_bind(self, pod, node_name): ...
    async def bind(self, pod, node_name): ...
    async def post_bind(self, pod, node_name): ...
    async def unreserve(self, pod, node_name): ...
    async def post_filter(self, pod, room): ...
    def refresh(self): ...
    def on_event(self, event): ...

    def fixes(self, pod, nodes):
        return [Fix("change nothing", pod=pod, nodes=())]

    def notes(self, pod):
        return ["A note."]

    def gauges(self):
        return {"one": 1}

    def findings(self):
        return [Finding("A finding", advice="Some advice", details=("A detail",))]

    def devices(self, node):
        return [Device("card", shares=(), healthy=True)]

    def node_usage(self, node):
        return {"cpu": 100, "memory": 2**30}

    def pod_usage(self, pod):
        return None

    def bound_objects(self, pod, node):
        return []
