"""`podyard simulate` as people run it."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from podyard import Client
from podyard_cli.app import dispatch
from podyard_cli.terminal import Failure
from tests.support.builders import job, node, pod, queue
from tests.support.processes import PODYARD, eventually

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "simulation")


@pytest.fixture
def simulate(capsys):
    def run(*args):
        assert dispatch(["simulate", *map(str, args)]) == 0
        return capsys.readouterr().out

    return run


def test_the_example_gives_a_table_and_a_report_that_loads_nothing(simulate, tmp_path):
    report = tmp_path / "report.html"
    table = simulate("-f", EXAMPLE, "--profile", "default-scheduler,binpack", "--report", report)
    header, *rows = map(str.split, table.splitlines())
    succeeded = {row[0]: row[header.index("SUCCEEDED")] for row in rows}
    # Spread over all nodes, the four replicas leave no node with four whole GPUs.
    assert succeeded == {"default-scheduler": "60/75", "binpack": "71/75"}
    page = report.read_text()
    assert page.count("<figure>") == 8
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


def test_another_process_gives_the_same_result_and_a_terminal_gets_a_bar(simulate):
    args = "-f", EXAMPLE, "--profile", "binpack", "--profile", "gpu-pack", "--seed", "7", "-ojson"
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*PODYARD, "simulate", *args],
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
        env=os.environ | {"PYTHONHASHSEED": "1", "TERM": "xterm"},
    ) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as reader:
            try:
                while piece := reader.read(4096):
                    shown += piece
            except OSError:  # Linux's end of file on a terminal
                pass
        assert process.stdout.read() == simulate(*args)
    assert b"gpu-pack (2/2)" in shown


def test_the_packing_experiment_prints_one_object(simulate, tmp_path):
    (nodes := tmp_path / "n.csv").write_text("sn,cpu_milli,memory_mib,gpu\nn,8000,1024,2\n")
    (pods := tmp_path / "p.csv").write_text("cpu_milli,memory_mib,num_gpu,gpu_milli\n1,1,1,400\n")
    files = "--nodes", nodes, "--pods", pods, "--report", tmp_path / "r.html"
    result = json.loads(simulate(*files, "--profile", "gpu-pack", "--fill", 1.3, "-o", "json"))
    assert (result["allocated"]["gpu"], result["pods"], result["placed"]) == (0.8, 6, 4)
    assert "80.00%" in (tmp_path / "r.html").read_text()


def test_a_configuration_is_compared_with_the_built_in_profile_of_its_name(simulate, tmp_path):
    (config := tmp_path / "c.yaml").write_text(
        "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\nprofiles:\n"
        "- pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]"
    )
    args = "-f", EXAMPLE, "--profile", "default-scheduler", "--config", config, "-o", "json"
    found = {each["profile"]: each["succeeded"] for each in json.loads(simulate(*args))["items"]}
    assert found == {"default-scheduler": 60, f"{config}:default-scheduler": 71}


def test_a_snapshot_goes_on_from_the_servers_state_and_leaves_it_alone(site):
    site.serve()
    with Client(site.address, token=site.token) as client:
        client.register_nodes([node("n", 3)])
        client.apply_objects([queue("a")])
        client.submit_jobs([job("gang", 2, gang={}), job("array", 4, pod("", 1, queue="a"))])
        client.submit([pod("huge", 99)])
        eventually(lambda: all(p.status.node_name or p.status.message for p in client.list_pods()))
        before = list(client.list_pods()), list(client.list_jobs()), list(client.list_nodes())
        done = site.run("simulate", "--snapshot", "--run-time", "100s", "-o", "json")
        after = list(client.list_pods()), list(client.list_jobs()), list(client.list_nodes())
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    # The gang and one task hold the node for 100 s, and the other three tasks for 100 s more.
    assert (result["tasks"], result["succeeded"], result["never_started"]) == (7, 6, 1)
    assert (result["duration_seconds"], result["utilisation"]["cpu"]) == (200, 1)
    assert result["wait_seconds"]["mean"] == 100
    assert result["jobs"]["started"] == 0  # both had started before the snapshot
    assert before == after


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([], "say what to simulate"),
        (["-f", EXAMPLE, "--fill", "1"], "takes only --nodes and --pods"),
        (["-f", EXAMPLE, "--speed", "nan"], "above 0"),
        (["-f", EXAMPLE, "--copies", "2"], "goes with --pods"),
        (["-f", EXAMPLE, "--until", "soon"], "is not a duration"),
        (["-f", EXAMPLE, "--report", EXAMPLE], "is not a file"),
        (["-f", EXAMPLE, "--profile", "best"], "no profile is named 'best'; there are default"),
        (["-f", f"{EXAMPLE}/work.yaml"], "found no node"),
        (["-f", f"{EXAMPLE}/cluster.yaml"], "found no unfinished pod or job"),
        (["--nodes", "absent.csv", "--pods", "absent.csv"], "cannot read absent.csv"),
    ],
)
def test_wrong_usage_names_the_cause(args, expected):
    with pytest.raises(Failure, match=expected):
        dispatch(["simulate", *args])
