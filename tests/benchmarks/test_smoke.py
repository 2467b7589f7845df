import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import chart, peers, report


def bench(options, *more, env=None):
    return subprocess.run(
        [
            sys.executable,
            "-m",
            "benchmarks",
            "--repeats=1",
            "--databases=sqlite",
            *options.split(),
            *more,
        ],
        cwd=Path(peers.__file__).parents[1],
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )


@pytest.mark.long
def test_a_tiny_mixed_run_of_podyard_alone_is_verified_and_reported(tmp_path):
    files = ["--json", tmp_path / "out.json", "--chart", tmp_path / "out.svg"]
    done = bench("--peers none --workloads mixed --nodes 400 --pods 400", *files)
    assert done.returncode == 0, done.stderr
    document = json.loads((tmp_path / "out.json").read_text())
    (run,) = document["runs"]
    assert (run["scheduler"], run["pods"], run["violations"]) == ("podyard", 400, [])
    assert f" {report.number(run['pods_per_s'])} |" in done.stdout
    assert (tmp_path / "out.svg").read_text() == chart.svg(document["summary"])


@pytest.mark.long
def test_a_few_real_tasks_are_timed_beside_xargs():
    done = bench("--peers none --workloads tasks --pods 40")
    assert done.returncode == 0, done.stderr
    assert re.search(r"prints a line *\| [\d,]+ *\| [\d,]+ *\|", done.stdout)
    assert re.search(r"300 pods: \d\.\d\d MiB a pod", done.stdout)


@pytest.mark.long
def test_a_peer_that_fails_leaves_podyards_row(tmp_path):
    (tmp_path / "nomad").write_text("#!/bin/sh\necho out of order >&2\nexit 3\n")
    (tmp_path / "nomad").chmod(0o755)
    options = "--peers nomad --workloads diverse --nodes 150 --pods 600"
    done = bench(options, env={"PEER_BIN": str(tmp_path)})
    assert done.returncode == 1
    assert "on Nomad: nomad exited with status 3: out of order" in done.stderr
    assert re.search(r"diverse, pods/s *\| *[\d,.]+ \| *failed \|", done.stdout)


def test_a_peer_that_cannot_be_installed_is_left_out_with_the_command(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("PEER_BIN", raising=False)
    monkeypatch.setattr(peers, "PREFIX", tmp_path / "peers")
    assert not peers.provide("kube")
    assert "--override-channels -c conda-forge kubernetes-server=" in capsys.readouterr().err
