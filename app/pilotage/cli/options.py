"""The flags that several commands share, so that they read alike."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Syntax(StrEnum):
    YAML = "yaml"
    JSON = "json"


Kubeconfig = Annotated[
    Path | None,
    Option(
        "--kubeconfig",
        metavar="FILE",
        help="Use this cluster. Default: $KUBECONFIG, the service account, or ~/.kube/config.",
    ),
]
Context = Annotated[
    str | None, Option("--context", metavar="NAME", help="Use this context of the kubeconfig.")
]
Snapshot = Annotated[
    Path | None,
    Option(
        "--snapshot",
        metavar="FILE",
        help="Use the cluster in this file or folder. - is standard input.",
    ),
]
Demo = Annotated[bool, Option("--demo", help="Use the small cluster that comes with Pilotage.")]
Config = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help="The policy. Default: kube-scheduler's profile, with gangs.",
    ),
]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="The namespace, as for kubectl.")
]
Files = Annotated[
    list[Path] | None,
    Option(
        "--filename",
        "-f",
        metavar="FILE",
        help="Manifests: a file, a folder, or -. May be repeated.",
    ),
]
LeaseName = Annotated[
    str | None,
    Option(
        "--lease",
        metavar="NAMESPACE/NAME",
        help="kube-scheduler's Lease, where it has replicas. Default: the policy's leaderElection.",
    ),
]
Seed = Annotated[
    int | None, Option("--seed", metavar="N", help="Break ties the same way each time.")
]
Output = Annotated[
    Format, Option("--output", "-o", case_sensitive=False, help="For people, or for programs.")
]
OutputSyntax = Annotated[
    Syntax, Option("--output", "-o", case_sensitive=False, help="The format to write.")
]
