"""The commands in the README and the docs work as written, and their links lead somewhere."""

import os
import re
import subprocess

import pytest

from pilotage.cli.main import app
from pilotage.framework.policy import parse_policy
from tests.support.binaries import ROOT
from tests.support.diagnosis import demo_policy
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shell(script, folder):
    """In a scratch folder that has the examples, as a checkout does."""
    if not (folder / "examples").exists():
        (folder / "examples").symlink_to(ROOT / "examples")
    path = f"{PILOTAGE.parent}{os.pathsep}{os.environ['PATH']}"
    env = isolated_env(folder, PATH=path, no_proxy="*")
    result = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{script}\n{result.stderr}"
    return result.stdout


def test_the_readmes_curl_commands_give_the_answers_that_it_shows(tmp_path):
    pairs = re.findall(r"^\$ (curl .*)\n(.*)", "".join(blocks(PAGES[0], "console")), re.MULTILINE)
    assert len(pairs) == 4
    server = Server(tmp_path, "--demo", config=demo_policy())
    try:
        for command, answer in pairs:
            assert shell(command.replace("8888", str(server.port)), tmp_path) == answer
    finally:
        server.stop()


def test_the_readmes_plugin_loads(tmp_path):
    (tmp_path / "rule.py").write_text(blocks(PAGES[0], "python")[0])
    assert "NoMaintenance" in parse_policy({"load": ["rule.py"]}, tmp_path).registry.names


def offline_commands(page):
    """Those that need no cluster and no trace, and that end. The tutorial has a test of its own."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    offline = re.compile(r"pilotage (?!serve).*--(demo|snapshot cluster\.json)")
    return [] if page.name == "tutorial.md" else list(filter(offline.match, lines))


@pytest.mark.parametrize("page", list(filter(offline_commands, PAGES)), ids=lambda page: page.name)
def test_commands_on_the_demo_cluster_run(page, tmp_path):
    assert shell("\n".join(offline_commands(page)), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [each for each in targets if not (page.parent / each).exists()] == []


def test_the_list_of_commands_cuts_no_summary_short(tmp_path):
    assert "..." not in shell("pilotage --help", tmp_path).partition("Commands:")[2]


def test_every_commands_help_has_an_example():
    for command in app.registered_commands:
        name = command.callback.__name__.replace("_", "-")
        assert re.search(rf"Example.*\n\s+pilotage {name}", command.callback.__doc__), name
