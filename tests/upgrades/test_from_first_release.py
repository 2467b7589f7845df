"""The upgrade of docs/operations.md, from the released code of 0.1.0, while pods run."""

import json
from datetime import UTC, datetime
from importlib import metadata

import pytest

import podyard
from podyard.v1.job_pb2 import FailureRule
from podyard.v1.objects_pb2 import Queue
from podyard.v1.pod_pb2 import CAUSE_CANCELLED
from tests.agent.yard import GATE, alive
from tests.support.processes import eventually

pytestmark = pytest.mark.long

VERSION = metadata.version("podyard")

# A program for the SDK of 0.1.0. It reads, and sends back, messages with fields that it lacks.
OLD_PROGRAM = """
import podyard

with podyard.Client() as client:
    with client.watch(kinds=["Job"]) as events:
        copy = client.get_job("rules")
        copy.metadata.name = "copy"
        copy.ClearField("status")
        client.submit_jobs([copy])
        print(next(events).job.metadata.name)
    print(client.wait_job("copy", timeout=60).status.phase)
    client.register_nodes([client.get_node("a")])
"""


def stop(process):
    process.terminate()
    assert process.wait(30) == 0


def gated(yard, name, then="true", **options):
    """Returns the pod's shell. A second start would add a line to its pid file."""
    yard.submit(name, f"echo $$ >> {name}.pid; echo before; {GATE}; {then}", **options)
    yard.running(name)
    return yard.process(f"{name}.pid")


def job_with_new_features():
    """It succeeds only if its rule has the first exit ignored."""
    task = podyard.pod(
        command=["sh", "-c", "exit $((PODYARD_ATTEMPT == 1 ? 75 : 0))"], queue="fair"
    )
    rule = FailureRule(action="Ignore", exit_codes=[75])
    return podyard.job("rules", template=task, failure_rules=[rule], max_losses=3, deadline=600)


def test_old_agents_and_clients_carry_on_under_a_new_server(yard):
    old = yard.replica(old=True)
    client = yard.client
    agent = yard.old_agent("a")
    shells = {name: gated(yard, name, "echo after; exit 3") for name in ("ends", "lives", "stops")}
    assert client.server_info().version == "0.1.0"

    stop(old)
    yard.release("ends")
    eventually(lambda: not alive(shells["ends"]))
    yard.serve()
    assert client.server_info().version == VERSION
    assert yard.ended("ends").exit_code == 3

    # The old agent runs work that only the new server understands.
    fair = {"usage_half_life_seconds": 60, "default_requests": {"cpu": "100m"}}
    client.apply_objects([Queue(metadata={"name": "fair"}, spec=fair)])
    member = podyard.pod(command=["sh", "-c", "echo rank $PODYARD_RANK"])
    gang = podyard.job("gang", template=member, count=2, preferred_topology_keys=["rack"])
    client.submit_jobs([job_with_new_features(), gang])
    for name in ("rules", "gang"):
        assert client.wait_job(name, timeout=60).status.phase == "Succeeded"

    # So do the old SDK and the old command.
    assert yard.old_python("-c", OLD_PROGRAM).split() == ["copy", "Succeeded"]
    assert client.get_job("copy").spec.failure_rules
    assert yard.old_command("run", "--wait", "--", "echo", "hi") == "hi\n"
    assert yard.old_command("logs", "gang-1") == "rank 1\n"
    assert "Succeeded" in yard.old_command("describe", "job", "rules")
    client.cordon("a", start=datetime(2100, 1, 1, tzinfo=UTC))
    listed = json.loads(yard.old_command("get", "nodes", "-o", "json"))
    assert [each["metadata"]["name"] for each in listed["items"]] == ["a"]
    yard.old_command("cancel", "pod", "stops")
    assert yard.ended("stops").cause == CAUSE_CANCELLED
    assert "<unknown>" in yard.run("get", "nodes", "-o", "wide").stdout

    # A new agent adopts what the old one's supervisor still runs.
    stop(agent)
    yard.agent("a", "--runtime", "none")
    assert client.get_node("a").status.agent_version == VERSION
    assert alive(shells["lives"])
    assert "an agent of 0.1.0 started it" in yard.run("exec", "lives", "true").stderr
    assert client.measure(["lives"])[0].memory_bytes
    yard.release("lives")
    attempt = yard.ended("lives")
    assert (attempt.number, attempt.exit_code) == (1, 3)
    assert yard.output("lives") == "before\nafter\n"


def test_replicas_are_all_stopped_and_then_upgraded(yard, postgres_url):
    database = ("--db", postgres_url)
    replicas = [yard.replica(*database, old=True) for _ in range(2)]
    yard.address = ",".join(each.address for each in replicas)
    client = yard.client
    yard.old_agent("a")
    shell = gated(yard, "lives", at_most_once=True)

    for old in replicas:
        stop(old)
    for old in replicas:
        yard.replica(*database, listen=old.address)
    shown = json.loads(yard.run("version", "-o", "json").stdout)["servers"]
    assert [each["version"] for each in shown] == [VERSION, VERSION]
    assert "0.2.0 or later" in yard.run("exec", "lives", "true").stderr
    client.apply_objects([Queue(metadata={"name": "fair"})])
    client.submit_jobs([job_with_new_features()])
    assert client.wait_job("rules", timeout=60).status.phase == "Succeeded"
    assert alive(shell)
    yard.release("lives")
    attempt = yard.ended("lives")
    assert (attempt.number, attempt.exit_code) == (1, 0)
