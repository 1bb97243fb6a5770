"""`pilotage explain`."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument

from pilotage.cli import explain_tenant, options
from pilotage.cli.explain_view import render
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import console, print_json_list, show, styled
from pilotage.engine.engine import Engine
from pilotage.files.objects import SUFFIXES
from pilotage.framework import ApiError, some_of
from pilotage.insight.explainer import Explainer
from pilotage.insight.explanation import Explanation
from pilotage.model import BadInput, Pod
from pilotage.model.errors import did_you_mean
from pilotage.simulator.controllers import Controllers
from pilotage.simulator.manifests import Manifests

_NO_NAMESPACE = ("", "pod", "pods", "po")


def explain(
    pod: Annotated[
        str | None,
        Argument(metavar="POD", help="NAME or NAMESPACE/NAME. Default: every pending pod."),
    ] = None,
    namespace: options.Namespace = None,
    files: options.Files = None,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    config: options.Config = None,
    seed: options.Seed = None,
) -> None:
    """Say where a pod would go, or why it fits nowhere.

    Each fix that it suggests has been tried, and makes the pod fit. With rights to one namespace
    only, it shows what the pod and its Events say.

    \b
    Example:
      pilotage explain --demo train-0 -n ml
      pilotage explain -f pod.yaml -o json
    """
    if pod and files:
        raise BadInput("give a pod's name or -f, not both")
    source = Source(kubeconfig, context, snapshot, demo)
    try:
        engine = run(source.loaded(source.policy(config), seed, admitting=bool(files)))
    except ApiError as error:
        if error.status != 403 or files:
            raise
        _explain_to_a_tenant(Source(kubeconfig, context), pod, namespace, output)
        return
    explainer = Explainer(engine)
    if files:
        pods = _from_files(engine, files, namespace or source.namespace)
    elif pod:
        pods = [_named(engine, pod, namespace or source.namespace)]
    else:
        pods = _pending(engine, namespace)

    def explanations() -> Iterator[Explanation]:
        for each in pods:
            with explainer.explaining(each) as explanation:
                explanation.notes += source.contents.notes
                explanation.notes += _of_another_policy(explanation, bool(config or demo))
                yield explanation

    if output is options.Format.JSON:
        print_json_list(each.as_json() for each in explanations())
        return
    for number, explanation in enumerate(explanations()):
        print(end="\n" if number else "")
        show(render(explanation, console().width))
    if not pods:
        show(styled(_none_pending(engine, namespace)))


def _explain_to_a_tenant(
    source: Source, pod: str | None, namespace: str | None, output: options.Format
) -> None:
    prefix, _, name = (pod or "").rpartition("/")
    namespace = prefix if prefix not in _NO_NAMESPACE else namespace or source.namespace
    views = run(explain_tenant.tenant_views(source.client, namespace, name))
    if output is options.Format.JSON:
        print_json_list(each.as_json() for each in views)
        return
    for number, view in enumerate(views):
        print(end="\n" if number else "")
        show(explain_tenant.render(view, console().width))
    if not views:
        show(styled(f"No pod is pending in {namespace}. You may not list the other namespaces."))


def _of_another_policy(explanation: Explanation, policy_given: bool) -> list[str]:
    """If the pod's condition has a reason that the default policy does not give."""
    pod = explanation.pod
    reasons = re.match(r"0/\d+ nodes are available: (.*?)\.(?: |$)", pod.failure)
    if policy_given or not (reasons and pod.pending):
        return []
    ours = [each.text for _, each in explanation.choice.verdicts.found]
    theirs = re.split(r"(?:^|, )\d+ ", reasons[1])
    if not (unknown := [each for each in theirs if each and not any(each in t for t in ours)]):
        return []
    return [
        f"its scheduler last said {some_of(unknown)}. Unless that has changed since, the "
        "scheduler's policy differs from the default one that is used here: give it with --config"
    ]


def _pending(engine: Engine, namespace: str | None) -> list[Pod]:
    pods = engine.cluster.pods.values()
    pending = (each for each in pods if each.pending and namespace in (None, each.namespace))
    return sorted(pending, key=lambda each: each.key)


def _none_pending(engine: Engine, namespace: str | None) -> str:
    if not namespace:
        return "No pod is pending."
    inhabited = {each.namespace for each in engine.cluster.pods.values()}
    hint = "" if namespace in inhabited else f" It has no pods.{did_you_mean(namespace, inhabited)}"
    return f"No pod is pending in {namespace}.{hint}"


def _from_files(engine: Engine, files: list[Path], namespace: str) -> list[Pod]:
    """A workload is explained by its first replica. The other objects join the cluster."""
    manifests = Manifests.read(files, namespace, as_written=True)
    controllers = Controllers(manifests, engine.cluster, engine.kinds)
    if not (manifests.workloads or controllers.bare_pods):
        raise manifests.nothing(files, "there is no pod to explain")
    explainer = Explainer(engine)
    pods = [explainer.stand_in(each) for each in controllers.bare_pods]
    for each in pods:
        engine.add_gang_member(each)
    controllers.adopt()
    for workload in controllers.workloads:
        numbers = controllers.numbers(workload)
        pods.append(explainer.stand_in(controllers.replica(workload, next(numbers))))
        if engine.add_gang_member(pods[-1]):
            # A gang is judged whole, so its other members have to exist.
            for number in islice(numbers, max(workload.replicas - 1, 0)):
                fellow = explainer.stand_in(controllers.replica(workload, number))
                engine.add_gang_member(fellow)
    return pods


def _named(engine: Engine, name: str, namespace: str) -> Pod:
    pods = engine.cluster.pods
    prefix, _, bare = name.rpartition("/")
    keys = [name] if prefix else []
    if prefix in _NO_NAMESPACE:
        keys.append(f"{namespace}/{bare}")
    if found := next(filter(None, map(pods.get, keys)), None):
        return found
    if name.lower().endswith(SUFFIXES):
        raise BadInput(f"there is no pod {name}. For a file, give -f {name}")
    elsewhere = [each.key for each in pods.values() if each.name == bare]
    nearby = elsewhere or [each.key for each in pods.values() if each.pending or len(pods) < 5000]
    raise BadInput(f"there is no pod {keys[-1]}.{did_you_mean(keys[-1], nearby)}")
