"""Mistakes on the command line read alike, whether typer or a command finds them."""

import pytest

from tests.support.serving import pilotage


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("serve --port x", "--port: must be a valid integer"),
        ("explain --demo -o xml", "--output: 'xml' is not one of 'text', 'json'."),
        ("explian", "no such command 'explian'. Did you mean 'explain'?"),
        ("diagnose --snapshot absent", "absent: No such file or directory"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(tmp_path, typed, says):
    result = pilotage(*typed.split(), folder=tmp_path)
    assert (result.returncode, result.stderr.decode()) == (2, f"error: {says}\n")


def test_no_command_lists_the_commands(tmp_path):
    result = pilotage(folder=tmp_path)
    assert b"\n  scheduler-config " in result.stdout + result.stderr
