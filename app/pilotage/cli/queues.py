"""`pilotage queues`."""

from pilotage.cli import options
from pilotage.cli.queues_view import render
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import print_json, show
from pilotage.insight.queues import queue_json, unit_json


def queues(
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """Show what each queue holds and is owed, and who waits.

    Give the policy that the server runs: the order and the reservations are worked out from it.

    \b
    Example:
      pilotage queues --config policy.yaml
      pilotage queues --config policy.yaml --snapshot cluster.json -o json
    """
    source = Source(kubeconfig, context, snapshot, demo)
    engine = run(source.loaded(source.policy(config), seed))
    teams, waiting = engine.status.queues(), list(engine.status.queue())
    if output is options.Format.JSON:
        print_json(
            {"queues": list(map(queue_json, teams)), "waiting": list(map(unit_json, waiting))}
        )
    else:
        status, pods = engine.status, engine.cluster.pods.values()
        others = sum(each.pending and not status.is_queued(each) for each in pods)
        show(render(teams, waiting, others, engine.now()))
