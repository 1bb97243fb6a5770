"""`pilotage diagnose`."""

from pilotage.cli import options
from pilotage.cli.diagnose_view import render
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import print_json, show
from pilotage.insight import diagnosis


def diagnose(
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """Report what keeps pods waiting or wastes room.

    The worst comes first, and each finding says what to do.

    \b
    Example:
      pilotage diagnose --demo
      pilotage diagnose --snapshot cluster.json -o json
    """
    source = Source(kubeconfig, context, snapshot, demo)
    engine = run(source.loaded(source.policy(config), seed))
    report = diagnosis.finish(diagnosis.diagnose(engine))
    if output is options.Format.JSON:
        print_json(report.as_json())
    else:
        show(render(report))
