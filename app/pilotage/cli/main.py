"""The `pilotage` command, and its exit statuses."""

import io
import os
import re
import sys
from typing import Annotated, TextIO

import typer

from pilotage import __version__
from pilotage.cli import (
    audit,
    check,
    defragment,
    diagnose,
    explain,
    plugins,
    queues,
    replay,
    scheduler_config,
    serve,
    simulate,
    snapshot,
)
from pilotage.cli.logs import configure_logs
from pilotage.cli.terminal import complain
from pilotage.engine.errors import AttemptError
from pilotage.engine.runtime.watchdog import watchdog
from pilotage.framework import ApiError
from pilotage.model import BadInput

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(serve.serve)
app.command()(scheduler_config.scheduler_config)
app.command()(explain.explain)
app.command()(simulate.simulate)
app.command()(diagnose.diagnose)
app.command()(audit.audit)
app.command()(queues.queues)
app.command()(defragment.defragment)
app.command()(replay.replay)
app.command()(snapshot.snapshot)
app.command()(check.check)
app.command()(plugins.plugins)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pilotage {__version__}")
        raise typer.Exit


@app.callback()
def pilotage(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A kube-scheduler extender whose rules are Python.

    \b
    Example:
      pilotage explain --demo
    """


def _sturdy(stream: TextIO) -> TextIO:
    """A stream that loses nothing, and spells out what its encoding lacks."""
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    if isinstance(stream.buffer, io.FileIO):
        # With PYTHONUNBUFFERED, a long write that the watchdog's signal cuts short loses its rest.
        whole = io.BufferedWriter(stream.buffer)
        return io.TextIOWrapper(whole, stream.encoding, "backslashreplace", line_buffering=True)
    stream.reconfigure(errors="backslashreplace")
    return stream


def _reworded(error: typer.TyperException) -> str:
    """typer's complaint about the command line, in the form of our own: `--flag: problem`."""
    # Of the commands that it suggests, the first is the nearest.
    text = re.sub(r"(Did you mean '[^']*'), .*\?$", r"\1?", error.format_message())
    if isinstance(error, typer.BadParameter) and error.param and error.message:
        problem = error.message.removeprefix("Value error, ").replace("Input should", "must")
        text = f"{max(error.param.opts, key=len)}: {problem.partition(', unable to')[0]}"
    return text[:1].lower() + text[1:]


def main() -> None:
    """The status is 0 when the question was answered, 2 for bad input, and 1 for other failures."""
    sys.stdout, sys.stderr = _sturdy(sys.stdout), _sturdy(sys.stderr)
    configure_logs("warning", "text")
    try:
        with watchdog.enforcing():
            # With no command, typer shows the help, and that by way of an error.
            sys.exit(app(standalone_mode=not sys.argv[1:]))
    except typer.TyperException as error:
        complain(_reworded(error))
        sys.exit(2)
    except BadInput as error:
        complain(str(error))
        sys.exit(2)
    except (ApiError, AttemptError, OSError) as error:
        complain(str(error))
        sys.exit(1)
    except Exception as error:
        if os.environ.get("PILOTAGE_DEBUG"):
            raise
        complain(f"internal error: {error!r}. PILOTAGE_DEBUG=1 shows where.")
        sys.exit(1)
