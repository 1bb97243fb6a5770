"""`pilotage check`."""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Any

import structlog
from typer import Exit, Option

from pilotage.cli import options
from pilotage.cli.source import Source, empty_engine, run
from pilotage.cli.terminal import indented, show, styled
from pilotage.engine.engine import Engine
from pilotage.framework.policy import Policy, load_policy
from pilotage.framework.policy_warnings import warnings_about
from pilotage.kube import permissions
from pilotage.kube.client import Client
from pilotage.kube.kubeconfig import NoCluster
from pilotage.kube.lease import Lease
from pilotage.kube.permissions import Right
from pilotage.model import Kind

log = structlog.get_logger()


def check(
    config: options.Config = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    lease: options.LeaseName = None,
    user: Annotated[
        str | None, Option("--as", metavar="USER", help="Test this user's permissions.")
    ] = None,
) -> None:
    """Test a policy, and the permissions that it needs.

    The exit status is 2 for a bad policy, and 1 if a permission is missing.

    \b
    Example:
      pilotage check --config policy.yaml
      pilotage check --config policy.yaml --as system:serviceaccount:pilotage:pilotage
    """
    policy = load_policy(config)
    source, engine = Source(kubeconfig, context, snapshot, demo), empty_engine(policy)
    needs = permissions.needed(engine, Lease.chosen(lease, policy))
    _describe(policy, str(config or "The default policy"))
    if source.file:
        run(source.fill(engine.cluster, engine.kinds))
        show("The cluster can be read. A file needs no permissions.")
        return
    try:
        connection = source.client.connection
    except NoCluster:
        if context or user:
            raise
        show("No cluster is configured, so permissions were not tested.")
        return
    if user:
        connection = replace(connection, headers=(("Impersonate-User", user),))
    lacking = run(permissions.missing(Client(connection), needs))
    for right, need in lacking.items():
        word, colour = ("Optional, missing", "yellow") if need.optional else ("Missing", "red")
        show(styled(f"{word}: {right}, for {need.purpose}", colour))
    _describe_unread(engine, lacking, run(permissions.undefined(Client(connection), engine.kinds)))
    if not all(need.optional for need in lacking.values()):
        raise Exit(1)
    show(styled(f"{connection.server} allows all that this policy needs.", "green"))


def log_warnings(policy: Policy) -> None:
    """Log the notes that `check` would show."""
    for warning in warnings_about(policy):
        log.warning("check the policy", problem=warning)


def _describe_unread(engine: Engine, lacking: Collection[Right], absent: list[Kind[Any]]) -> None:
    """The custom resources that cannot be read, and what comes of that."""
    refused = {
        (right.group, right.resource) for right in lacking if right.verb in permissions.READING
    }
    optional = [kind for kind in engine.kinds if kind.optional and kind not in absent]
    forbidden = [kind for kind in optional if (kind.group, kind.plural) in refused]
    for title, kinds in (("No CRD is installed for", absent), ("Forbidden to read", forbidden)):
        if kinds:
            names = ", ".join(f"{kind.name} ({kind.api_version})" for kind in kinds)
            show(styled(f"{title}: {names}.", "yellow" if kinds is forbidden else "dim"))
    if any(engine.profiles.reads_for(kind, "gang") for kind in (*absent, *forbidden)):
        show("A gang whose size is in one of those waits, and says so. No other pod is affected.")


def _describe(policy: Policy, name: str) -> None:
    show(styled(f"{name} is valid. Its mode is {policy.mode}.", "green"))
    show(f"Its id is {policy.id}.")
    for profile in policy.profiles:
        scores = (f"{name} x{profile.plugins[name].weight}" for name in profile.points["score"])
        show(styled(f"Profile {profile.name}", "bold"))
        show(indented(styled(f"filter: {', '.join(profile.points['filter']) or 'none'}")))
        show(indented(styled(f"score: {', '.join(scores) or 'none'}")))
        if profile.audited:
            show(indented(styled(f"audited only: {', '.join(profile.audited)}")))
    for warning in warnings_about(policy):
        show(styled(f"Note: {warning}", "yellow"))
