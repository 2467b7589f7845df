"""The trace example, on a made-up trace in the same format."""

import subprocess
import sys

import pytest

from examples import openb
from podyard.v1.pod_pb2 import SCHEDULING_QUEUE_ACTIVE, SCHEDULING_QUEUE_UNSCHEDULABLE, PodStatus

NODES = """sn,cpu_milli,memory_mib,gpu,model
plain,4000,4096,0,
graphic,8000,8192,2,T4
"""
PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli
whole,3000,1024,1,1000
share,3000,1024,1,300
third,3000,0,1,1000
small,1000,512,0,0
"""
BOUND = {"whole": "graphic", "share": "graphic", "small": "plain"}
REASON = "0/2 nodes are available: 1 Insufficient cpu, 2 Insufficient nvidia.com/gpu."


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "openb_node_list_all_node.csv").write_text(NODES)
    (tmp_path / "openb_pod_list_default.csv").write_text(PODS)
    return tmp_path


def faults(folder, bound=BOUND, streamed=None, reason=REASON, queue=SCHEDULING_QUEUE_UNSCHEDULABLE):
    trace = openb.read_trace(folder)
    statuses = {name: PodStatus(queue=queue, message=reason) for name in trace.pods}
    statuses |= {name: PodStatus(node_name=node) for name, node in bound.items()}
    return openb.check(trace, statuses, bound if streamed is None else streamed)


def test_the_trace_is_placed_and_checked_on_an_empty_server_only(site, folder):
    site.serve()
    command = [sys.executable, openb.__file__, folder]
    first, second = (
        subprocess.run(command, env=site.env, capture_output=True, text=True) for _ in range(2)
    )
    assert (first.returncode, first.stderr) == (0, "")
    assert "3 pods are bound and were streamed; they hold 2 of 2 GPUs." in first.stdout
    assert REASON in first.stdout
    assert second.returncode == 1
    assert "start one with an empty database" in second.stderr


def test_a_right_outcome_has_no_faults(folder):
    assert faults(folder) == []


@pytest.mark.parametrize(
    ("outcome", "fault"),
    [
        ({"streamed": {}}, "whole is bound to graphic, but was streamed to no node"),
        ({"bound": BOUND | {"third": "graphic"}}, "graphic is overcommitted"),
        (
            {"bound": {"whole": "graphic", "share": "graphic"}},
            "small is parked, but fits on a node",
        ),
        (
            {"queue": SCHEDULING_QUEUE_ACTIVE},
            "third is neither bound to a node of the trace nor parked",
        ),
    ],
)
def test_a_wrong_outcome_is_found(folder, outcome, fault):
    assert fault in faults(folder, **outcome)


@pytest.mark.parametrize(
    "reason",
    [
        "",
        "0/3 nodes are available: 2 Insufficient nvidia.com/gpu.",
        "0/2 nodes are available: 1 Insufficient nvidia.com/gpu.",
        "0/2 nodes are available: 2 Insufficient cpu, 2 Insufficient nvidia.com/gpu.",
        "0/2 nodes are available: 1 Insufficient memory, 2 Insufficient nvidia.com/gpu.",
    ],
)
def test_a_false_reason_is_found(folder, reason):
    assert faults(folder, reason=reason) == [f"third has a false reason: {reason!r}"]
