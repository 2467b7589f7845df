"""What tasks learn of their job, their gang and their GPUs."""

import os
from pathlib import Path

import pytest

import podyard
from podyard import manifests
from podyard.v1.agent_service_pb2 import Membership
from podyard.v1.job_pb2 import Job
from podyard_agent.address import address_towards, parse_address
from podyard_agent.errors import AgentError
from podyard_agent.gpus import find_gpus
from podyard_agent.machine import GPU, GPU_MODEL, describe_machine
from tests.agent.yard import GATE, launch_spec, supervise

EXAMPLES = Path(__file__).parents[2] / "examples" / "manifests" / "batch"
LISTING = """GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-aa11)
  MIG 1g.5gb      Device  0: (UUID: MIG-cc33)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-aa22)
GPU 2: Tesla T4 (UUID: GPU-bb11)"""


def member(rank, peers, min_size=None, devices=(), command=("true",), **options):
    pod = podyard.pod("t", command=command, namespace="ns", **options)
    pod.metadata.uid, pod.status.job_name, pod.status.task_index = "u", "j", rank
    pod.status.attempts.add(number=1, devices=[7])
    pod.status.attempts.add(number=2, devices=devices)
    gang = Membership(rank=rank, size=len(peers), min_size=min_size or len(peers), peers=peers)
    gang.rendezvous.address, gang.rendezvous.port = peers[0], 29500
    return podyard.Attempt(pod, 2, print, gang)


def variables(attempt, prefix):
    env = attempt.environment(attempt.pod.spec.containers[0])
    return {name.removeprefix(prefix): env[name] for name in env if name.startswith(prefix)}


def test_a_gang_meets_at_its_agents_addresses_and_keeps_its_place_across_a_restart(
    yard, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab")
    flags = ("--gpus", "2", "--address", "127.0.0.2")
    agent = yard.agent("near", *flags)
    yard.agent("far", "--gpus", "0")
    # The second run of the script starts after the agent's restart.
    script = (
        f"[ -e $PODYARD_POD_NAME.go ] || {{ {GATE}; exit 1; }}; env; paste -sd, $PODYARD_PEERS_FILE"
    )
    options = {
        "command": ["sh", "-c", script],
        "working_dir": str(yard.folder),
        "restart_policy": "OnFailure",
        "env": {"CUDA_VISIBLE_DEVICES": "0"},
    }
    templates = [
        podyard.pod(node_name="near", resources={GPU: 2}, **options),
        podyard.pod(node_name="far", **options),
    ]
    tasks = [{"template": each} for each in templates]
    yard.client.submit_jobs([Job(metadata={"name": "g"}, spec={"tasks": tasks, "gang": {}})])
    yard.running("g-0")
    yard.kill(agent)
    yard.agent("near", *flags)
    yard.release("g-0")
    yard.release("g-1")
    ports = set()
    for rank, (devices, processes) in enumerate([("5,GPU-ab", "2"), ("", "1")]):
        attempt = yard.ended(f"g-{rank}")
        assert (attempt.number, attempt.exit_code) == (1, 0)
        *lines, peers = yard.output(f"g-{rank}").splitlines()
        env = dict(line.split("=", 1) for line in lines if "=" in line)
        assert peers == env["PODYARD_PEERS"] == "127.0.0.2,127.0.0.1"
        assert (env["CUDA_VISIBLE_DEVICES"], env["PET_NPROC_PER_NODE"]) == (devices, processes)
        assert (
            env["PODYARD_RANK"] == env["PET_NODE_RANK"] == env["JOB_COMPLETION_INDEX"] == str(rank)
        )
        assert env["PODYARD_GANG_ADDRESS"] == env["PET_MASTER_ADDR"] == "127.0.0.2"
        assert (env["PODYARD_JOB"], env["PODYARD_GANG_SIZE"], env["PET_NNODES"]) == ("g", "2", "2")
        ports |= {int(env["PODYARD_GANG_PORT"]), int(env["PET_MASTER_PORT"])}
    assert len(ports) == 1 and min(ports) > 1024


def test_the_batch_examples_run(yard):
    yard.agent("examples")
    found = manifests.read(EXAMPLES, warn=pytest.fail)
    yard.client.apply_objects([each for each in found if not isinstance(each, Job)])
    yard.client.submit_jobs([each for each in found if isinstance(each, Job)])
    outputs = {"sweep-9": "task 9 of sweep", "ring-2": "rank 2 meets", "report-0": "reported"}
    for name, words in outputs.items():
        assert yard.client.wait_job(name.partition("-")[0], timeout=30).status.phase == "Succeeded"
        assert words in yard.output(name)


def test_an_elastic_gang_meets_at_a_store_that_only_its_first_member_serves():
    assert variables(member(1, ["fd00::1", "fd00::2", ""], 2, [0, 3]), "PET_") == {
        "NNODES": "2:3",
        "NPROC_PER_NODE": "2",
        "LOCAL_ADDR": "fd00::2",
        "RDZV_BACKEND": "c10d",
        "RDZV_ENDPOINT": "[fd00::1]:29500",
        "RDZV_ID": "ns.j",
        "RDZV_CONF": "is_host=0,read_timeout=600",
        "MAX_RESTARTS": "3",
    }
    settings = [variables(member(n, ["a", "a"], 1), "PET_RDZV_")["CONF"] for n in (0, 1)]
    assert [each.partition(",")[0] for each in settings] == ["is_host=1", "is_host=0"]


def test_a_pods_own_variables_override_the_gangs_but_not_its_index_or_its_gpus():
    names = ["PET_NNODES", "PODYARD_RANK", "JOB_COMPLETION_INDEX", "CUDA_VISIBLE_DEVICES"]
    env = variables(member(1, ["a", "b"], devices=[2], env=dict.fromkeys(names, "own")), "")
    assert [env[name] for name in names] == ["own", "own", "1", "2"]


def test_a_member_of_the_largest_gang_starts_and_finds_its_peers_in_a_file(tmp_path):
    peers = [f"node-{n}.{'x' * 200}" for n in range(10_000)]
    script = f"echo ${{PODYARD_PEERS-unset}} | cat - $PODYARD_PEERS_FILE > {tmp_path}/seen"
    supervise(launch_spec(member(1, peers, command=["sh", "-c", script]), tmp_path), tmp_path)
    assert (tmp_path / "seen").read_text().splitlines() == ["unset", *peers]


def test_a_gpu_that_the_agent_may_not_use_is_neither_offered_nor_given(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(AgentError, match="names 1; lower --gpus"):
        describe_machine("a", {GPU: "2"}, {})
    with pytest.raises(podyard.Refusal, match="lacks number 1"):
        launch_spec(member(0, ["a"], devices=[1]), tmp_path)


@pytest.mark.parametrize(
    ("visible", "stated", "count", "model"),
    [
        (None, {}, "3", None),
        (None, {GPU: "1"}, "1", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"),
        ("1,0", {}, "2", "NVIDIA-A100-SXM4-40GB"),
        ("GPU-bb,-1,0", {}, "1", "Tesla-T4"),
        ("2,9,0", {}, "1", "Tesla-T4"),
        ("MIG-cc33", {}, "1", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"),
        ("", {}, None, None),
    ],
)
def test_the_node_has_the_visible_gpus_and_their_model_if_it_is_one(
    tmp_path, monkeypatch, visible, stated, count, model
):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\necho '{LISTING}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    found = find_gpus(os.environ)
    node = describe_machine("a", stated, {}, found)
    assert (node.status.capacity.get(GPU), node.metadata.labels.get(GPU_MODEL)) == (count, model)
    assert (
        describe_machine("a", stated, {GPU_MODEL: "mine"}, found).metadata.labels[GPU_MODEL]
        == "mine"
    )


def test_an_address_is_a_host_with_no_port(yard):
    assert address_towards([yard.address]).address == "127.0.0.1"
    assert [(a.type, a.address) for a in map(parse_address, ["[::1]", "gpu-1.lan"])] == [
        ("InternalIP", "::1"),
        ("Hostname", "gpu-1.lan"),
    ]
    for text in ("", "0.0.0.0", "a:80", "a,b"):
        with pytest.raises(AgentError, match="--address"):
            parse_address(text)
