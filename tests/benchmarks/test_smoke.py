import json
import subprocess
import sys
from pathlib import Path

from benchmarks import peers


def test_a_tiny_run_of_podyard_alone_is_verified_and_reported(tmp_path):
    options = ["--peers", "none", "--workloads", "diverse", "--nodes", "150", "--pods", "600"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options, "--json", tmp_path / "out.json"],
        cwd=Path(peers.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (run,) = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert (run["scheduler"], run["pods"], run["violations"]) == ("podyard", 600, [])
    assert f" {run['pods_per_s']:,.0f} |" in done.stdout


def test_a_peer_that_cannot_be_installed_is_left_out_with_the_command(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("PEER_BIN", raising=False)
    monkeypatch.setattr(peers, "PREFIX", tmp_path / "peers")
    assert not peers.provide("kube")
    assert "--override-channels -c conda-forge kubernetes-server=" in capsys.readouterr().err
