"""`pilotage audit`."""

from typing import Annotated

from typer import Exit, Option

from pilotage.cli import options
from pilotage.cli.audit_view import render
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import print_json, progress_bar, show
from pilotage.framework.policy import enforcing_all
from pilotage.insight import audit as insight


def audit(
    strict: Annotated[
        bool, Option("--strict", help="Exit with 1 if a pod would be refused, or a plugin fails.")
    ] = False,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """List the running pods that a policy would refuse.

    Each is judged on its node, as if it were not there yet. What kube-scheduler would refuse too
    is listed apart, and fails nothing.

    \b
    Example:
      pilotage audit --demo
      pilotage audit --config new-policy.yaml --strict
    """
    source = Source(kubeconfig, context, snapshot, demo)
    policy = source.policy(config)
    engine = source.engine(enforcing_all(policy), seed)

    async def load() -> None:
        """The queue is not walked: room that is held for a pending pod refuses no running one."""
        await source.fill(engine.cluster, engine.kinds)
        await engine.loop.refresh()

    run(load())
    with progress_bar("Judging the pods", lambda: len(engine.cluster.placed)) as advance:
        report = insight.audit(engine, policy, advance)
    report.notes += source.contents.notes
    if output is options.Format.JSON:
        print_json(report.as_json())
    else:
        show(render(report))
    if strict and not report.passes:
        raise Exit(1)
