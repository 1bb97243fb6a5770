"""`pilotage defragment`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from pilotage.cli import defragment_view, options
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import print_json, show
from pilotage.engine.engine import Engine
from pilotage.insight import moves
from pilotage.model import POD, BadInput, Pod
from pilotage.model.workloads import CONTROLLERS, JOB
from pilotage.simulator.controllers import Controllers
from pilotage.simulator.manifests import Manifests
from pilotage.simulator.nodes import select_nodes


def defragment(
    files: options.Files = None,
    namespace: options.Namespace = None,
    empty_nodes: Annotated[
        bool, Option("--empty-nodes", help="Find the most nodes that could be emptied instead.")
    ] = False,
    among: Annotated[
        list[str] | None,
        Option(
            "--among",
            metavar="NODE|LABEL=VALUE",
            help="Empty only these nodes. May be repeated.",
        ),
    ] = None,
    price: Annotated[
        str | None,
        Option(
            "--price",
            metavar="KEY",
            show_default=False,
            help="Empty the nodes that cost most, by this label or annotation.",
        ),
    ] = None,
    max_moves: Annotated[
        int | None, Option("--max-moves", metavar="N", min=0, help="The most moves in all.")
    ] = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """Find the fewest moves that let pending pods start.

    It moves nothing. Each plan has been tried with every filter, and keeps to disruption budgets.

    \b
    Example:
      pilotage defragment --demo
      pilotage defragment -f job.yaml -o json
      pilotage defragment --empty-nodes --among pool=gpu
    """
    if price is not None and not price.strip():
        raise BadInput("--price needs the key of a label or an annotation")
    emptying = empty_nodes or bool(among or price)
    if emptying and (files or namespace):
        raise BadInput("-f and -n name pods to start, and do not go with emptying nodes")
    source = Source(kubeconfig, context, snapshot, demo)
    policy, owners = source.policy(config), (*CONTROLLERS.values(), JOB)
    engine = run(source.loaded(policy, seed, admitting=bool(files), also=owners))
    notes = source.contents.notes
    if emptying:
        names = select_nodes(engine.cluster, among, "--among") if among else engine.cluster.nodes
        answer = moves.moves_to_empty(engine, names, price or "", max_moves)
        if waiting := sum(each.pending for each in engine.cluster.pods.values()):
            notes.append(f"{waiting:,} pending pod(s) may need this room too")
    elif files:
        pods = _applied(engine, files, namespace or source.namespace, notes)
        answer = moves.moves_to_start(engine, pods, max_moves)
    else:
        pods = [e for e in moves.in_queue_order(engine) if namespace in (None, e.namespace)]
        if not namespace:
            engine.cancel_plans("all that wait are planned for anew")
        answer = moves.moves_to_start(engine, pods, max_moves)
    answer |= {"notes": notes} if notes else {}
    if output is options.Format.JSON:
        print_json(answer)
    else:
        show(defragment_view.render(answer))


def _applied(engine: Engine, files: list[Path], namespace: str, notes: list[str]) -> list[Pod]:
    """The pods that the files would add, and those that their workloads have pending already."""
    cluster, manifests = engine.cluster, Manifests.read(files, namespace)
    controllers = Controllers(manifests, cluster, engine.kinds)
    if not (manifests.workloads or controllers.bare_pods):
        raise manifests.nothing(files, "there is no pod to make room for")
    controllers.adopt()
    pods = list(controllers.bare_pods)
    for workload in controllers.workloads:
        running = controllers.running(workload)
        if workload.kind == "DaemonSet" or controllers.outdated(workload):
            notes.append(f"{workload} is left out: `pilotage simulate` plays its rollout")
            continue
        taken = {each.name for each in running}
        numbers = (n for n in controllers.numbers(workload) if workload.pod_name(n) not in taken)
        missing = islice(numbers, max(workload.replicas - len(running), 0))
        pods += [*running, *(controllers.replica(workload, number) for number in missing)]
    for pod in pods:
        if not ((known := cluster.pods.get(pod.key)) and known.node_name):
            cluster.put(POD, pod)
    return [cluster.pods[each.key] for each in pods if cluster.pods[each.key].pending]
