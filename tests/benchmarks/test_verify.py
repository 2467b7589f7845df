import pytest

from benchmarks import report, workloads
from benchmarks.verify import violations
from benchmarks.workloads import Workload, name_of


def round_robin(workload, nodes):
    return {name_of(pod): f"node-{at % nodes:05d}" for at, pod in enumerate(workload.pods)}


@pytest.mark.parametrize(
    ("name", "pods", "faults"),
    [
        ("basic", 41, {"is overcommitted"}),
        ("anti-affinity", 2, {"breaks its anti-affinity"}),
        ("spread", 6, {"breaks its topology spread"}),
    ],
)
def test_pods_pass_when_spread_and_fail_on_one_node(name, pods, faults):
    workload = workloads.build(name, nodes=3, pods=pods)
    assert violations(workload, round_robin(workload, 3)) == []
    assert {v.split(" ", 1)[1] for v in violations(workload, round_robin(workload, 1))} == faults


@pytest.mark.parametrize(("count", "mib"), [(111, 1), (2, 20_000)], ids=["slots", "memory"])
def test_slots_and_memory_count_as_capacity(count, mib):
    pods = [workloads.pod(f"p{number}", "app", 1, mib) for number in range(count)]
    workload = Workload([workloads.node(0)], pods)
    assert violations(workload, round_robin(workload, 1)) == ["node-00000 is overcommitted"]


def test_a_missing_pod_and_an_unknown_node_are_violations():
    found = violations(workloads.build("basic", nodes=1, pods=2), {"basic-000000": "elsewhere"})
    assert found == ["1 pods not bound", "elsewhere is not a node"]


def run(scheduler, rate, violations=()):
    figures = {"pods_per_s": rate, "violations": violations}
    return {"workload": "basic", "scheduler": scheduler} | figures


def test_the_ratio_is_of_medians():
    runs = [*(run("podyard", rate) for rate in (100, 900, 200)), run("peer", 50)]
    assert report.summarise(runs)[1]["podyard_ratio"] == 4


def test_one_wrong_run_voids_the_rate_and_the_ratio():
    runs = [run("podyard", 100), run("podyard", 100, ["wrong"]), run("peer", 50)]
    ours, theirs = report.summarise(runs)
    assert ours["error"] == "wrong"
    assert "pods_per_s" not in ours and "podyard_ratio" not in theirs
