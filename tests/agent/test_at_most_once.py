"""A node is lost while it runs a pod, and another node is free."""

import contextlib
import signal
import sys

import pytest

import podyard
from podyard.v1.agent_service_pb2 import Exited, StatusReport
from podyard.v1.pod_pb2 import CAUSE_NODE_LOST, CAUSE_SUCCEEDED
from podyard_agent.deadline import now
from tests.agent.yard import GATE, Yard, alive, launch_spec, supervise
from tests.support.processes import eventually
from tests.support.proxy import Proxy

IMPATIENT = ["node.kubernetes.io/unreachable:NoExecute:0"]
# Both attempts append to one file, whose order therefore says whether they overlapped. They
# outlast SIGTERM, and a second writer has left the process group.
TICK = "until [ -e j.go ]; do echo $PODYARD_ATTEMPT >> record; sleep 0.02; done"
DEAF = f"trap 'echo term >> record' TERM; echo $$ > $PODYARD_ATTEMPT.pid; {TICK}"
WITH_DAEMON = f"perl -e 'use POSIX; setsid(); exec @ARGV' sh -c '{TICK}' & {DEAF}"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's kernel")


@contextlib.contextmanager
def losing_a_node(folder, script, **options):
    """Pod j runs on n1, whose agent reaches the server through the proxy. n2 is empty."""
    with contextlib.closing(Yard(folder)) as yard:
        yard.serve("--node-lease", "4s")
        with Proxy(yard.address) as cable:
            agent = yard.agent("n1", "--server", cable.address)
            yard.submit("j", script, node="", tolerations=IMPATIENT, **options)
            first = yard.process("1.pid")
            yard.agent("n2")
            assert alive(first)
            yield yard, cable, agent, first


def record(yard):
    return (yard.folder / "record").read_text().split()


def assert_no_overlap(yard):
    eventually(lambda: record(yard).count("2") >= 10)
    lines = record(yard)
    assert lines[0] == "1"
    assert set(lines[lines.index("2") :]) == {"2"}


@on_linux
@pytest.mark.parametrize("fault", ["cut off", "agent killed", "agent frozen"])
@pytest.mark.long
def test_attempt_1_ends_before_attempt_2_begins_and_late_reports_change_nothing(tmp_path, fault):
    with losing_a_node(tmp_path, WITH_DAEMON, at_most_once=True) as (yard, cable, agent, first):
        if fault == "cut off":
            cable.stall()
        else:
            agent.send_signal(signal.SIGKILL if fault == "agent killed" else signal.SIGSTOP)
        assert_no_overlap(yard)
        assert not alive(first)
        assert record(yard).count("term") == 1
        before = yard.running("j")
        assert [each.node_name for each in before.status.attempts] == ["n1", "n2"]

        cable.cut()
        cable.flow()
        if fault == "agent killed":
            yard.agent("n1")
        else:
            agent.send_signal(signal.SIGCONT)
        # The agent forgets an attempt once the server has acknowledged its end.
        eventually(lambda: not yard.held("n1"))
        late = StatusReport(uid=before.metadata.uid, attempt=1, exited=Exited())
        assert yard.client.report_status([late]).ignored == 1
        assert yard.client.get_pod("j") == before
        assert_no_overlap(yard)
        yard.release("j")
        causes = [each.cause for each in yard.client.wait("j", timeout=30).status.attempts]
        assert causes == [CAUSE_NODE_LOST, CAUSE_SUCCEEDED]


@on_linux
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.long
def test_it_dies_although_both_agent_and_supervisor_fail(tmp_path, fault):
    script = f"({TICK}) & {DEAF}"
    with losing_a_node(tmp_path, script, at_most_once=True) as (yard, _, agent, first):
        yard.kill(agent)
        first.parent().send_signal(fault)
        assert_no_overlap(yard)


@pytest.mark.long
def test_an_ordinary_pod_runs_on_until_its_node_returns_and_is_then_stopped(tmp_path):
    script = f"echo $$ > $PODYARD_ATTEMPT.pid; {GATE}"
    with losing_a_node(tmp_path, script) as (yard, cable, _, first):
        cable.stall()
        second = yard.process("2.pid")
        assert "NotReady,Unreachable" in yard.run("get", "node", "n1").stdout
        assert "Unreachable: " in yard.run("describe", "node", "n1").stdout
        assert alive(first)
        before = yard.running("j")
        cable.cut()
        cable.flow()
        eventually(lambda: not yard.held("n1"))
        assert (alive(first), alive(second)) == (False, True)
        assert yard.client.get_pod("j") == before
        assert "Unreachable" not in yard.run("get", "node", "n1").stdout


@pytest.mark.long
def test_it_survives_restarts_of_the_agent_and_the_server_that_fit_in_the_lease(tmp_path):
    with contextlib.closing(Yard(tmp_path)) as yard:
        yard.serve("--node-lease", "15s")
        agent = yard.agent("a")
        # It outlasts the lease that it had before the restarts.
        script = f"echo $$ > j.pid; sleep 17; {GATE}"
        yard.run("run", "--name", "j", "--at-most-once", "sh", "-c", script)
        yard.process("j.pid")
        yard.kill(agent)
        yard.agent("a")
        yard.kill(yard.server)
        yard.serve("--node-lease", "15s")
        assert "At most once: yes" in " ".join(yard.run("describe", "pod", "j").stdout.split())
        yard.release("j")
        assert (yard.ended("j").number, yard.ended("j").cause) == (1, CAUSE_SUCCEEDED)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.long
def test_it_survives_the_loss_of_the_leader(tmp_path, postgres_url, fault):
    with contextlib.closing(Yard(tmp_path)) as yard:
        flags = ("--db", postgres_url, "--node-lease", "15s")
        leader, first = yard.serve(*flags), yard.address
        yard.address = "127.0.0.1:0"
        yard.serve(*flags)
        both = f"{first},{yard.address}"
        yard.agent("a", "--server", both)
        with podyard.Client(both, token=yard.token) as client:
            yard.submit("j", "echo $$ > j.pid; sleep 15", at_most_once=True)
            yard.process("j.pid")
            with client.follow("j") as states:
                leader.send_signal(fault)
                client.submit([podyard.pod("next", command=["true"])])
                assert client.wait("next", timeout=30).status.phase == "Succeeded"
                (attempt,) = next(filter(podyard.finished, states)).status.attempts
        assert attempt.cause == CAUSE_SUCCEEDED


def test_a_supervisor_starts_nothing_once_the_lease_is_over(tmp_path):
    pod = podyard.pod("late", command=["touch", str(tmp_path / "ran")], at_most_once=True)
    spec = launch_spec(podyard.Attempt(pod, 1, print), tmp_path)
    assert supervise(spec | {"deadline": now()}, tmp_path)["sessions"] == []
    assert not (tmp_path / "ran").exists()
