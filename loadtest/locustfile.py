"""Load Pilotage the way kube-scheduler does: one pod's filter and prioritize at a time, with the
binds running beside them. One user is one scheduler.

Point it at `make run`, or at `pilotage serve --snapshot` of `python -m loadtest.generate`. It asks
the server for its nodes. With `--payloads` it replays a recording instead. It can run for ever: pod
names come round again with new UIDs, as a StatefulSet's do, and on a snapshot each one takes the
place of the last of its name.
"""

import itertools
import logging
import random
import sys
import urllib.request
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gevent.pool
import orjson
from locust import FastHttpUser, events, stats, task
from locust.exception import StopUser
from locust.runners import WorkerRunner

sys.path.insert(0, str(Path(__file__).parents[1]))
from loadtest import generate
from loadtest.generate import Json

BINDS_AT_ONCE = 16
_users = itertools.count()


@events.init_command_line_parser.add_listener
def _add_options(parser: Any) -> None:
    parser.add_argument("--nodes", type=int, default=0, help="Use only so many. 0 is all.")
    parser.add_argument("--sample", type=int, default=500, help="Nodes offered in each call")
    parser.add_argument("--form", choices=("names", "nodes"), default="names", help="Payload form")
    parser.add_argument("--cycles", type=int, default=0, help="Stop after this many. 0 goes on.")
    parser.add_argument("--payloads", default="", help="Replay this folder of recorded requests")


@events.quitting.add_listener
def _print_summary(environment: Any, **_: Any) -> None:
    """locust leaves its own out when it writes JSON."""
    if environment.parsed_options.json_file:
        stats.print_stats(environment.stats, current=False)
        stats.print_percentile_stats(environment.stats)
        stats.print_error_report(environment.stats)


@events.quitting.add_listener
def _fail_an_empty_run(environment: Any, **_: Any) -> None:
    """Answers that reject every node are well formed, and measure nothing."""
    if isinstance(environment.runner, WorkerRunner):
        return
    binds = environment.stats.entries.get(("/bind", "POST"))
    done = environment.stats.total if environment.parsed_options.payloads else binds
    if not (done and done.num_requests):
        logging.error("No pod went through a whole cycle, so these figures mean nothing.")
        environment.process_exit_code = 1


def nodes_of(server: str) -> list[str]:
    """An explanation names them all. This call stays out of the statistics."""
    body = orjson.dumps({"Pod": generate.pod("load-probe", 0)})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{server.rstrip('/')}/explain", body, timeout=60) as response:
        return sorted(orjson.loads(response.read())["nodes"])


def offered(request: Json) -> list[str]:
    names = request.get("NodeNames")
    whole = (request.get("Nodes") or {}).get("items") or ()
    return [each["metadata"]["name"] for each in whole] if names is None else names


def check_filter(request: Json, reply: Json) -> str:
    kept, failed = offered(reply), {*reply["FailedNodes"], *reply["FailedAndUnresolvableNodes"]}
    if reply["Error"]:
        return str(reply["Error"])
    if not {*kept, *failed} <= set(offered(request)) or not failed.isdisjoint(kept):
        return "a node was not offered, or is both kept and failed"
    if len(kept) != 1 and len(kept) + len(failed) != len(offered(request)):
        return "a node is neither kept nor failed"
    return ""


def check_prioritize(request: Json, reply: list[Json]) -> str:
    if [each["Host"] for each in reply] != offered(request):
        return "the hosts are not those that were offered"
    scores = {each["Score"] for each in reply}
    return "" if scores <= set(range(11)) else "a score is not a whole number from 0 to 10"


def check_preempt(_request: Json, reply: Json) -> str:
    empty = any(not each["Pods"] for each in reply["NodeNameToMetaVictims"].values())
    return "a node has no victims" if empty else str(reply.get("Error", ""))


def check_bind(_request: Json, reply: Json) -> str:
    """Unlike kube-scheduler, this does not count its open binds, so two may go for one place."""
    return "" if "no longer fits" in reply["Error"] else str(reply["Error"])


CHECKS: dict[str, Callable[[Json, Any], str]] = {
    "filter": check_filter,
    "prioritize": check_prioritize,
    "preempt": check_preempt,
    "bind": check_bind,
}


class Scheduler(FastHttpUser):
    host = "http://127.0.0.1:8888"
    concurrency = BINDS_AT_ONCE + 1

    def on_start(self) -> None:
        self.options, self.number = self.environment.parsed_options, next(_users)
        self.dice, self.binds = random.Random(self.number), gevent.pool.Pool(BINDS_AT_ONCE)
        self.cycles = itertools.count(1)
        try:
            if self.options.payloads:
                self.recorded = itertools.cycle(_recorded(Path(self.options.payloads)))
                return
            self.nodes = self.find_nodes()
        except (OSError, ValueError) as error:
            logging.error("Cannot load %s: %s", self.host, error)
            self.finish()
        self.rotation = itertools.cycle(self.nodes)
        self.names = itertools.cycle(range(max(len(self.nodes), 4 * BINDS_AT_ONCE)))

    def find_nodes(self) -> dict[str, Json | None]:
        """By name, each with its object if whole nodes are sent."""
        if not (known := nodes_of(self.host)):
            raise ValueError("it has no nodes")
        count = min(self.options.nodes or len(known), len(known))
        generated = [generate.node_name(i) for i in range(count)]
        whole = self.options.form == "nodes"
        if set(known).issuperset(generated):
            return {name: generate.node(i) if whole else None for i, name in enumerate(generated)}
        if whole:
            raise ValueError("--form nodes needs a cluster from `python -m loadtest.generate`")
        return dict.fromkeys(known[:count])

    def finish(self) -> None:
        self.binds.join()
        gevent.spawn(self.environment.runner.quit)
        raise StopUser

    @task
    def cycle(self) -> None:
        if self.options.payloads:
            self.call(*next(self.recorded))
        else:
            self.schedule()
        if next(self.cycles) == self.options.cycles:
            self.finish()

    def schedule(self) -> None:
        name = f"load-{self.number}-{next(self.names)}"
        pod = generate.mixed_pod(name, random.Random(name))
        pod["metadata"]["uid"] = str(uuid.uuid4())
        sample = list(itertools.islice(self.rotation, min(self.options.sample, len(self.nodes))))
        kept = offered(self.call("filter", self.request(pod, sample)) or {})
        if len(kept) > 1:
            scores = self.call("prioritize", self.request(pod, kept)) or ()
            best = max((each["Score"] for each in scores), default=0)
            kept = [each["Host"] for each in scores if each["Score"] == best]
        if kept:
            metadata = pod["metadata"]
            binding = {
                "PodName": name,
                "PodNamespace": metadata["namespace"],
                "PodUID": metadata["uid"],
            }
            self.binds.spawn(self.call, "bind", binding | {"Node": self.dice.choice(kept)})
            gevent.sleep(0)

    def request(self, pod: Json, names: list[str]) -> Json:
        if self.options.form == "names":
            return {"Pod": pod, "Nodes": None, "NodeNames": names}
        return {
            "Pod": pod,
            "Nodes": {"items": [self.nodes[each] for each in names]},
            "NodeNames": None,
        }

    def call(self, verb: str, request: Json) -> Any:
        with self.client.post(
            f"/{verb}", data=orjson.dumps(request), catch_response=True
        ) as response:
            if response.status_code != 200:
                response.failure(f"status {response.status_code}")
                return None
            reply = orjson.loads(response.content)
            if problem := CHECKS[verb](request, reply):
                response.failure(problem)
            return reply


def _recorded(folder: Path) -> Iterator[tuple[str, Json]]:
    """Files with a verb in their name. Binds are left out: each can succeed only once."""
    found = [
        (verb, orjson.loads(path.read_bytes()))
        for path in sorted(folder.glob("*.json"))
        for verb in ("filter", "prioritize", "preempt")
        if verb in path.name
    ]
    if not found:
        raise ValueError(f"{folder} has no recorded filter, prioritize or preempt request")
    return iter(found)
