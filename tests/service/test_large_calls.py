"""Calls that take several steps answer as if they had taken one."""

import pytest

from podyard.v1.pod_pb2 import Pod
from podyard_service.loop.receipts import IdempotencyKey
from tests.support.builders import job, node, pod
from tests.support.wire import Wire, failure

MEMBERS = 6000  # more than two slices


def test_a_large_gang_has_its_pods_after_its_submit_and_none_waits_after_its_cancel(site):
    site.serve()
    wire = Wire(site)
    wire.submit_jobs(job("g", MEMBERS, gang={}))
    assert wire.of_jobs("GetJob", job={"name": "g"}).job.status.waiting == MEMBERS
    wire.of_jobs("CancelJob", job={"name": "g"})
    assert not wire.list(phases=["Pending"]).pods
    assert wire.of_jobs("GetJob", job={"name": "g"}).job.status.phase == "Failed"


def test_many_nodes_are_refused_together(wire):
    def offering(index):
        return node(f"n{index}", resources={f"example.com/r{index}": "1"})

    failure("RESOURCE_EXHAUSTED", wire.register, *map(offering, range(501, -20, -1)))
    failure("NOT_FOUND", wire.delete_node, "n501")


def test_a_request_id_is_for_one_request_even_if_names_are_generated(wire):
    def unnamed(command):
        message = pod("", containers=[{"command": [command]}])
        message.metadata.generate_name = "p-"
        return message

    def unnamed_job(command):
        message = job("", 1, unnamed(command), held=True)
        message.metadata.generate_name = "j-"
        return message

    first = wire.submit(unnamed("a"), request_id="pods")
    assert wire.submit(unnamed("a"), request_id="pods") == first
    assert "request_id" in failure("INVALID_ARGUMENT", wire.submit, unnamed("b"), request_id="pods")

    def submit_job(command):
        return wire.of_jobs("SubmitJobs", jobs=[unnamed_job(command)], request_id="jobs")

    assert submit_job("a") == submit_job("a")
    assert "request_id" in failure("INVALID_ARGUMENT", submit_job, "b")


def test_a_receipt_of_the_first_release_still_answers_its_retry():
    key = IdempotencyKey("ann/1", "a" * 24 + "b" * 16)
    assert key.matches("a" * 24)
    assert not key.matches("a" * 24 + "c" * 16)


@pytest.mark.parametrize("count", [3, 20_001])
def test_an_unknown_field_is_refused_in_a_large_request_too(wire, count):
    pods = [pod("p", containers=[{"command": ["x" * 2**20]}]), *[Pod()] * (count - 2), pod("last")]
    pods[-1].spec.MergeFromString(b"\xf8\x7f\x01")  # field 2047
    refusal = failure("INVALID_ARGUMENT", wire.submit, *pods)
    assert "does not know" in refusal
    assert ("pods[2].spec" in refusal) is (count == 3)


def spread_over(*keys):
    own = {"label_selector": {"match_labels": {"app": "a"}}, "max_skew": 1}
    return [own | {"topology_key": key, "when_unsatisfiable": "ScheduleAnyway"} for key in keys]


def test_a_gang_is_refused_by_its_members_times_their_terms(wire):
    apart = [{"topology_key": "kubernetes.io/hostname", "label_selector": {}}]
    affinity = {"pod_anti_affinity": {"required_during_scheduling_ignored_during_execution": apart}}
    task = pod("", affinity=affinity, topology_spread_constraints=spread_over("zone", "rack"))
    wire.submit_jobs(job("most", 2000, task, gang={}, held=True), job("a", 2001, task, held=True))
    refusal = failure("INVALID_ARGUMENT", wire.submit_jobs, job("more", 2001, task, gang={}))
    assert "4002 terms" in refusal


def test_a_pod_and_a_selector_are_refused_by_their_conditions_in_all(wire):
    message = pod("picky", topology_spread_constraints=spread_over("a", "b", "c"))
    for each in message.spec.topology_spread_constraints:
        each.label_selector.match_labels.update({f"k{n}": "v" for n in range(66)})
    assert "201 conditions" in failure("INVALID_ARGUMENT", wire.submit, message)
    half = {"key": "k", "operator": "In", "values": ["v"] * 5001}
    selector = {"match_expressions": [half, half]}
    assert "10002 values" in failure("INVALID_ARGUMENT", wire.list, selector=selector)
