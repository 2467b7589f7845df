"""What the agent finds on its machine, and what it leaves alone."""

import asyncio
import contextlib
import os
import socket
import subprocess
import time

import psutil
import pytest

from podyard.quantity import parse_quantity
from podyard_agent import gpus as gpu_finder
from podyard_agent.machine import GPU, describe_machine, node_name
from podyard_agent.main import AgentError, AgentSettings, run_agent
from podyard_agent.processes import kill_orphans


@pytest.mark.parametrize(
    ("host", "name"),
    [("Ann's MacBook.local", "ann-s-macbook.local"), ("_gpu_07..", "gpu-07"), ("机", "node")],
)
def test_the_host_name_is_made_a_valid_node_name(monkeypatch, host, name):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    assert node_name(None) == name


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"name": "../x"}, "not a node name"),
        ({"cpu": "lots"}, "cpu: 'lots' is not a quantity"),
        ({"gpus": -1}, "negative"),
        ({"allow_mount": ["/", "/usr:ro"]}, "would undo :ro"),
        ({"archive_logs": "/no/such"}, "is no folder"),
        ({"health_check": " "}, "is empty"),
        ({"server": "nowhere"}, "not HOST:PORT"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_stored(tmp_path, settings, words):
    settings = {"state_dir": tmp_path / "state", "server": "127.0.0.1:1"} | settings
    with pytest.raises(AgentError, match=words):
        asyncio.run(run_agent(AgentSettings(**settings)))
    assert not any(tmp_path.iterdir())


def test_memory_and_the_cpus_that_the_agent_may_use_are_detected(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3, 5, 9}, raising=False)
    node = describe_machine("a" * 62 + ".b", {}, {})
    assert node.status.capacity["cpu"] == "3"
    assert parse_quantity("memory", node.status.capacity["memory"]) == psutil.virtual_memory().total
    assert node.metadata.labels["kubernetes.io/hostname"] == "a" * 62
    assert node.metadata.labels["kubernetes.io/os"] in ("linux", "darwin")
    assert node.metadata.labels["kubernetes.io/arch"] not in ("", "x86_64", "aarch64")


def card(number):
    return f"echo 'GPU {number}: A100 (UUID: GPU-{number}a)'; "


def slices(*ids):
    return "".join(f"echo '  MIG 1g.5gb      Device  0: (UUID: {each})'; " for each in ids)


@pytest.mark.parametrize(
    ("script", "seconds", "names"),
    [
        (card(0) + card(1), 20, "0,1"),
        (card(0) + slices("MIG-x", "MIG-y") + card(1), 20, "MIG-x,MIG-y,GPU-1a"),
        (card(0) + card(2) + card(3), 20, "GPU-0a,GPU-2a,GPU-3a"),
        (card(0) + "echo 'Unable to determine the device handle for gpu'; exit 255", 20, "GPU-0a"),
        ("echo 'NVIDIA-SMI has failed'; exit 9", 20, ""),
        ("exec sleep 60", 0.1, ""),
    ],
)
def test_pods_get_the_healthy_gpus_or_their_slices(tmp_path, monkeypatch, script, seconds, names):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_finder, "_NVIDIA_SMI_SECONDS", seconds)
    found = gpu_finder.find_gpus(os.environ)
    count = int(describe_machine("a", {}, {}, found).status.capacity.get(GPU, 0))
    assert gpu_finder.cuda_variables(range(count), found)["CUDA_VISIBLE_DEVICES"] == names


def test_a_session_that_reuses_an_attempts_id_is_left_alone():
    with subprocess.Popen(
        ["sh", "-c", "sleep 60 & echo $!"], stdout=subprocess.PIPE, start_new_session=True
    ) as leader:
        member = psutil.Process(int(leader.stdout.readline()))
    try:
        then = time.time() - 3600
        assert kill_orphans("no-such-uid", 1, [(leader.pid, then, then)]) == []
        assert kill_orphans("no-such-uid", 1, [(leader.pid, then, time.time())]) == [member.pid]
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
