"""GPU traces: reading them, the experiment, and the replay."""

import json
import random

import pytest
from typer.testing import CliRunner

from pilotage.cli.main import app
from pilotage.model import BadInput
from pilotage.simulator.experiments import inflated
from pilotage.simulator.traces import read_trace
from tests.support.binaries import ROOT
from tests.support.gpus import mib_by_device
from tests.support.serving import pilotage

NODES = "sn,cpu_milli,memory_mib,gpu,model\na,64000,262144,1,T4\nb,64000,262144,2,V100\n"
HEAD = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time\n"
PODS = f"{HEAD}p,12000,16384,1,460,T4|P100,0,100\nq,6000,12288,2,1000,,10,50\nr,1000,1,0,0,,20,\n"


@pytest.fixture
def files(tmp_path):
    def write(pods=PODS, nodes=NODES):
        for name, content in (("pods.csv", pods), ("nodes.csv", nodes)):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "pods.csv", tmp_path / "nodes.csv"

    return write


def simulate(paths, *flags):
    args = ["simulate", "--trace", paths[0], "--trace-nodes", paths[1], "-o", "json", *flags]
    return json.loads(CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False).stdout)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: "Export, March\n\n" + text.replace(",", ";"),
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: ",,,\n\n" + text.replace("\n", ",,\n,,,,\n"),
        lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()),
        lambda text: text.replace("name,cpu_milli", "Name, CPU Milli").replace("T4", " t4 "),
        lambda text: text.replace("12000", '"12,000"').replace("64000", "6.4E+04"),
        lambda text: text.replace("460", "460.0").replace("\n", "\r"),
    ],
)
def test_a_spreadsheets_file_reads_the_same(files, save):
    clean = read_trace(*files(), timed=True)
    assert read_trace(*files(save(PODS), save(NODES)), timed=True) == clean
    assert [(job.milli, job.seconds) for job in clean.jobs] == [(460, 100), (2000, 40), (0, None)]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("6000", "six", r"pods.csv: line 3, column 2 \(cpu_milli\): .*'six'"),
        ("6000", "6.000", r"line 3, column 2"),
        ("6000", "-1", r"line 3, column 2"),
        ("460", "1460", r"line 2, column 5 \(gpu_milli\): must be a whole number from 0 to 1000"),
        ("460", "0", r"line 2, column 5"),
        ("16384", "", r"line 2, column 3 \(memory_mib\): is empty"),
        ("q,", "Total,", "line 3.*a row of totals"),
        (HEAD, f"Title\n\n{HEAD}x,y\n", "line 4, column 4"),
        ("q,", "p,", r"line 3, column 1 \(name\): 'p' is on line 2 too"),
        ("10,50", "60,50", r"column 8 \(deletion_time\): is before"),
        ("12000", "12,000", "line 2: 9 cells under 8 headings"),
        ("num_gpu", "num_gpus", "no column 'num_gpu'. Is it 'num_gpus'"),
        (PODS, HEAD, "has no rows"),
    ],
)
def test_a_wrong_cell_is_named(files, old, new, said):
    with pytest.raises(BadInput, match=said):
        read_trace(*files(PODS.replace(old, new)), timed=True)


@pytest.mark.parametrize("gpus", [1, 40])
def test_demand_is_brought_to_130_percent(files, gpus):
    pods = HEAD + "".join(f"p{i},1,1,1,100,,0,0\n" for i in range(50))
    trace = read_trace(*files(pods, f"sn,cpu_milli,memory_mib,gpu\na,1,1,{gpus}"), timed=False)
    jobs = inflated(trace, 1)
    assert len({job.pod.key for job in jobs}) == len(jobs) == 13 * gpus
    assert jobs == inflated(trace, 1) != inflated(trace, 2)


def test_packing_beats_the_default_and_the_figures_add_up(files, tmp_path):
    dice = random.Random(0)
    shapes = ["3000,1,1,300", "4000,1,1,500", "8000,1,1,1000", "9000,1,0,0"] * 3 + [
        "32000,1,4,1000"
    ]
    pods = HEAD + "".join(f"p{i},{dice.choice(shapes)},,0,0\n" for i in range(60))
    nodes = "sn,cpu_milli,memory_mib,gpu\n" + "".join(f"n{i},64000,999,4\n" for i in range(20))
    packing = ROOT / "examples/policies/gpu-packing.yaml"
    flags = "--compare", packing, "--runs", 2, "--plot", tmp_path / "p.svg"
    results = simulate(files(pods, nodes), *flags)["policies"]
    default, packed = (each["summary"]["allocation"] for each in results.values())
    assert packed["gpuAtFullDemand"] > default["gpuAtFullDemand"] + 3
    for result in results.values():
        held = [
            mib_by_device(p["annotations"] for p in result["placed"].values() if p["node"] == name)
            for name in {p["node"] for p in result["placed"].values()}
        ]
        assert max(mib for node in held for mib in node.values()) <= 16_000
        total = sum(node.total() for node in held) / (80 * 160)
        assert result["runs"][0]["allocation"]["gpu"] == pytest.approx(total, abs=0.001)
    assert "<svg" in (tmp_path / "p.svg").read_text()


@pytest.mark.parametrize(("speedup", "waited"), [(1, 60), (2, 80)])
def test_in_a_replay_a_pod_waits_for_a_departure(files, speedup, waited):
    pods = f"{HEAD}p,1,1,1,600,T4,0,100\nq,1,1,1,600,T4,40,50\nhuge,1,1,8,1000,,40,50\n"
    result = simulate(files(pods), "--replay", "--speedup", speedup)
    assert (list(result["placed"]), list(result["pending"])) == (
        ["default/p", "default/q"],
        ["default/huge"],
    )
    assert result["summary"]["waitSeconds"]["mean"] == waited / 2
    assert result["summary"]["allocation"]["gpu"] == 20


def test_columns_that_are_not_read_are_named(files, tmp_path):
    def warnings(pods):
        flags = "--trace", files(pods)[0], "--trace-nodes", "nodes.csv"
        return pilotage("simulate", *flags, folder=tmp_path).stderr.decode()

    assert warnings(PODS) == ""
    said = warnings(PODS.replace("gpu_spec", "GPU specs").replace("deletion_time", "gang"))
    assert "pods.csv: these columns are not read: 'gpu_specs', 'gang'." in said
    assert "Is 'gpu_specs' 'gpu_spec'?" in said
