"""`simulate --jobs`."""

import json
import re

import pytest

from pilotage.framework.policy import parse_policy
from pilotage.model import NODE, BadInput
from pilotage.simulator.jobs import JobReplay, read_jobs
from pilotage.simulator.simulation import Simulation
from pilotage.testing import node
from tests.support.serving import pilotage, policy

NODES = [node("n1", gpu=8), node("n2", gpu=8)]
HEADER = "team,submit_s,gpus,duration_s"
BACKFILL = policy("decide", ["Backfill"], {"Backfill": {"reserveAfterSeconds": 0}})
# Small jobs overlap for 500 s, so that one of the two nodes is always in use.
STREAM = ["a,0,8,200", "big,10,16,50", "a,100,8,200", "a,250,8,250"]


@pytest.fixture
def trace(tmp_path):
    def write(*rows, header=HEADER):
        path = tmp_path / "jobs.csv"
        path.write_text("\n".join((header, *rows)))
        return "--jobs", path

    return write


@pytest.fixture
def compare(tmp_path):
    path = tmp_path / "backfill.json"
    path.write_text(json.dumps(BACKFILL))
    return "--compare", path


def starts(result):
    return [each["runs"][0]["start"] for each in result["jobs"]]


def test_each_row_has_an_entry_in_the_file_s_order_and_on_its_clock(simulate, trace):
    flags = trace("vision,1005,16,3600", "speech,1000,2,100")
    large, small = simulate(NODES, (), *flags)["jobs"]
    run = {"start": 1100, "end": 4700, "nodes": {"n1": 8, "n2": 8}}
    assert large == {"team": "vision", "gpus": 16, "submitted": 1005, "runs": [run]}
    [run] = small["runs"]
    assert (run["start"], run["end"], list(run["nodes"].values())) == (1000, 1100, [2])


def test_waits_are_given_by_team_and_by_size(simulate, trace):
    waits = simulate(NODES, (), *trace("a,0,16,100", "b,10,1,5", "b,30,4,5"))["waits"]
    assert {team: each["mean"] for team, each in waits["byTeam"].items()} == {"a": 0, "b": 80}
    longest = {size: each["longest"] for size, each in waits["bySize"].items()}
    assert longest == {"1": 90, "2-7": 70, "16+": 0}
    assert (waits["all"]["jobs"], waits["evictions"]) == (3, 0)


@pytest.mark.parametrize(("limit", "start"), [("900", 20), ("2000", 1100), ("", 1100)])
def test_a_job_backfills_by_its_limit_and_not_by_its_duration(simulate, trace, limit, start):
    rows = "a,0,8,1000,1000", "big,10,16,100,", f"b,20,8,50,{limit}"
    result = simulate(NODES, (), *trace(*rows, header=f"{HEADER},limit_s"), config=BACKFILL)
    assert starts(result) == [0, 1000, start]


def test_a_job_is_stopped_at_its_limit(simulate, trace):
    [job] = simulate(NODES, (), *trace("a,0,1,500,60", header=f"{HEADER},limit_s"))["jobs"]
    assert job["runs"][0]["end"] == 60


@pytest.mark.parametrize("config", [None, BACKFILL], ids=["default", "backfill"])
def test_a_job_larger_than_the_cluster_is_reported_and_holds_nobody_up(simulate, trace, config):
    flags = trace("huge,0,24,100", "a,5,16,100")
    huge, other = simulate(NODES, (), *flags, config=config)["jobs"]
    reason = "it needs 24 GPUs, and the cluster has 2 nodes of 8"
    assert (huge["runs"], huge["line"], huge["reason"]) == ([], 2, reason)
    assert other["runs"][0]["start"] == 5
    assert f"line 2, team huge: {reason}" in simulate(NODES, (), *flags, config=config, text=True)


def test_a_job_that_only_a_closed_node_would_take_ends_the_replay(simulate, trace):
    closed = node("n2", gpu=8) | {"spec": {"unschedulable": True}}
    flags = trace("a,0,16,9", "a,5,8,9")
    stuck, other = simulate([NODES[0], closed], (), *flags, config=BACKFILL)["jobs"]
    assert stuck["runs"] == []
    assert stuck["reason"].startswith("in the queue: ")
    assert other["runs"][0]["start"] == 5


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("a,soon,1,5,", "column 2 (submit_s): must be a whole number"),
        ("a,0,0,5,", "column 3 (gpus): must be 1 or more"),
        ("a,0,0.5,5,", "column 3 (gpus): must be a whole number"),
        ("a,0,1,,", "column 4 (duration_s): is empty"),
        ("a,0,1,5,-1", "column 5 (limit_s): must be a whole number"),
        ("a/b,0,1,5,", "column 1 (team): is a namespace"),
        ("a\0,0,1,5,", "column 1 (team): has a character that cannot be seen"),
        ("Total,0,1,5,", "column 1 (team): this looks like a row of totals"),
    ],
)
def test_a_wrong_cell_is_named_by_line_and_column(trace, row, problem):
    _, path = trace("a,0,1,5,", "", row, header=f"{HEADER},limit_s")
    with pytest.raises(BadInput, match=re.escape(f"jobs.csv: line 4, {problem}")):
        read_jobs(path)


def test_the_command_ends_with_that_message(trace, tmp_path):
    result = pilotage("simulate", "--demo", *trace("a,0,x,5"), folder=tmp_path)
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"line 2, column 3 (gpus)" in result.stderr


def test_a_spreadsheet_s_file_gives_the_same_jobs(trace):
    _, path = trace("a,1000,2,86400")
    plain = read_jobs(path)
    path.write_text("Team;GPUs;Submit s;Duration_s\r\na;2,0;1 000;8,64E+04\r\n;;;\r\n", "utf-8-sig")
    assert read_jobs(path) == plain


def test_policies_are_compared_on_the_same_jobs(simulate, trace, compare):
    policies = simulate(NODES, (), *trace(*STREAM), *compare)["policies"]
    assert starts(policies["default"]) == [0, 500, 100, 250]
    assert starts(policies["backfill"]) == [0, 200, 250, 250]


def test_the_text_and_the_plot_show_both_policies(simulate, trace, compare, tmp_path):
    picture, rows = tmp_path / "waits.svg", ("a,0,8,7200", "big,0,16,3600", "a,3600,8,7200")
    text = simulate(NODES, (), *trace(*rows), *compare, "--plot", picture, text=True)
    assert re.search(r"jobs +default: mean +longest +backfill: mean +longest", text)
    [row] = (line.split() for line in text.splitlines() if line.startswith("team big"))
    assert row[2:] == ["1", "3.0", "3.0", "2.0", "2.0"]
    drawn = picture.read_text()
    assert all(each in drawn for each in ("default", "backfill", "Mean wait, 16+ GPUs (h)"))


@pytest.mark.anyio
async def test_the_curve_shows_a_long_job_until_it_ends(trace):
    simulation = Simulation(parse_policy(policy()), 0)
    simulation.cluster.put(NODE, NODE.parse(NODES[0]))
    replay = JobReplay(read_jobs(trace("a,0,4,3600", "a,0,4,36000")[1]), simulation, None)
    await replay.play()
    assert {percent for hours, percent in replay.curve if 1 < hours < 10} == {50}
    assert (replay.curve[0], replay.curve[-1]) == ((0, 100), (10, 0))
