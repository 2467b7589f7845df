"""A pod that ends during an outage is recorded with the times at which it really ran."""

import contextlib
import signal
import time

import pytest

from podyard.v1.pod_pb2 import CAUSE_SUCCEEDED, CAUSE_TIMED_OUT
from tests.agent.yard import GATE, Yard
from tests.support.processes import eventually

pytestmark = pytest.mark.long

LIMIT = 6


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("victim", ["server", "agent"])
def test_the_nodes_own_times_count(tmp_path, victim, fault):
    with contextlib.closing(Yard(tmp_path)) as yard:
        processes = {"server": yard.serve(), "agent": yard.agent("a")}
        yard.submit("p", f"echo $$ > p.pid; {GATE}", cpu=1, time_limit=LIMIT)
        bound = yard.running("p").status.attempts[-1].bind_time.ToMicroseconds() / 1e6
        shell = yard.process("p.pid")
        processes[victim].send_signal(fault)
        released = time.time()
        yard.release("p")
        eventually(lambda: not shell.is_running())
        # The outage outlasts both the pod and its limit.
        back = max(time.time() + 3, bound + LIMIT + 1)
        time.sleep(back - time.time())
        if fault == signal.SIGSTOP:
            processes[victim].send_signal(signal.SIGCONT)
        elif victim == "server":
            yard.serve()
        else:
            yard.agent("a")

        attempt = yard.ended("p")
        start, end = (t.ToMicroseconds() / 1e6 for t in (attempt.start_time, attempt.end_time))
        assert bound <= start < released < end < back - 1
        assert (attempt.cause, attempt.HasField("eviction")) == (CAUSE_SUCCEEDED, False)
        (usage,) = yard.client.usage()
        assert usage.resource_seconds["cpu"] == pytest.approx(end - start, abs=0.001)


@pytest.mark.parametrize("victim", ["server", "agent"])
def test_a_pod_stops_at_its_time_limit_though_no_one_tells_it_to(tmp_path, victim):
    with contextlib.closing(Yard(tmp_path)) as yard:
        processes = {"server": yard.serve(), "agent": yard.agent("a")}
        yard.submit("p", f"echo $$ > p.pid; {GATE}", time_limit=3)
        shell = yard.process("p.pid")
        processes[victim].send_signal(signal.SIGSTOP)
        eventually(lambda: not shell.is_running())
        processes[victim].send_signal(signal.SIGCONT)
        attempt = yard.ended("p")
        assert (attempt.number, attempt.cause, attempt.exit_code) == (1, CAUSE_TIMED_OUT, 143)
