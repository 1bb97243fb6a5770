"""`pilotage scheduler-config`."""

import sys
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option

from pilotage.cli import options
from pilotage.cli.check import log_warnings
from pilotage.cli.source import empty_engine
from pilotage.cli.terminal import print_json
from pilotage.files.yaml_text import dump_yaml
from pilotage.framework import scheduler_config as writer
from pilotage.framework.extenders import DEFAULT_URL
from pilotage.framework.policy import load_policy
from pilotage.model import BadInput


def scheduler_config(
    url: Annotated[
        str, Option("--url", metavar="URL", help="Where kube-scheduler reaches Pilotage.")
    ] = DEFAULT_URL,
    config: options.Config = None,
    ca_file: Annotated[
        str | None, Option(metavar="PATH", help="The authority that signed Pilotage's certificate.")
    ] = None,
    cert_file: Annotated[
        str | None, Option(metavar="PATH", help="kube-scheduler's client certificate.")
    ] = None,
    key_file: Annotated[str | None, Option(metavar="PATH", help="Its key.")] = None,
    output: options.OutputSyntax = options.Syntax.YAML,
) -> None:
    """Write kube-scheduler's configuration for a policy.

    It is a whole KubeSchedulerConfiguration. Each PATH is as kube-scheduler will see it.

    \b
    Example:
      pilotage scheduler-config --config policy.yaml > scheduler.yaml
    """
    policy = load_policy(config)
    log_warnings(policy)
    pipelines = empty_engine(policy).profiles.pipelines
    counted = {name: pipeline.counted for name, pipeline in pipelines.items()}
    files = {"caFile": ca_file, "certFile": cert_file, "keyFile": key_file}
    tls = {key: path for key, path in files.items() if path}
    if tls and not url.lower().startswith("https:"):
        raise BadInput("--ca-file, --cert-file and --key-file need a --url that starts with https")
    if bool(cert_file) != bool(key_file):
        raise BadInput("--cert-file and --key-file go together")
    written = writer.scheduler_config(policy, _checked(url), counted, tls)
    if output is options.Syntax.JSON:
        print_json(written)
    else:
        sys.stdout.buffer.write(dump_yaml(written).encode())


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise BadInput(f"--url: {url!r} is not a URL such as http://127.0.0.1:8888")
    return url.rstrip("/")
