"""A queue's default requests."""

import pytest

from podyard._internal.default_requests import ANNOTATION
from podyard.v1.pod_pb2 import Container, Pod
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.template import Template
from tests.support.builders import container, job, node, pod, queue
from tests.support.world import World, submissions

GIB = 2**30
GPU = "nvidia.com/gpu"
QUEUES = (
    queue("top", default_requests={"cpu": "4", "memory": "1Gi"}),
    queue("a", parent="top", default_requests={"cpu": "2"}),
)


def stored(world, name):
    return Pod.FromString(world[name].template.data)


def test_each_container_gets_the_nearest_default_for_what_it_does_not_state(world):
    world.apply(*QUEUES)
    containers = [
        container("bare"),
        container("stated", cpu="0"),
        Container(name="limited", resources={"limits": {"memory": "3Gi"}}),
    ]
    world.submit(pod("p", queue="a", containers=containers, init_containers=[container("init")]))
    spec = stored(world, "p").spec
    assert [
        dict(each.resources.requests) for each in (*spec.containers, *spec.init_containers)
    ] == [
        {"cpu": "2", "memory": "1Gi"},
        {"cpu": "0", "memory": "1Gi"},
        {"cpu": "2"},
        {"cpu": "2", "memory": "1Gi"},
    ]
    assert world["p"].shape.requests == {"cpu": 4000, "memory": 5 * GIB, "pods": 1}
    assert stored(world, "p").metadata.annotations == {ANNOTATION: "cpu=2,memory=1Gi"}


def test_pods_that_need_no_default_are_stored_as_submitted(world):
    world.apply(*QUEUES)
    pods = pod("elsewhere"), pod("complete", 1, "1Mi", queue="a")
    world.submit(*pods)
    for template, name, _ in submissions(pods):
        assert world[name].template.data == template.data


def test_defaults_count_against_limits_and_outlast_changes_and_restarts(store):
    world = World(store=store)
    world.apply(queue("a", limit=6, default_requests={"cpu": "2"}))
    world.add(node("n", 64))
    world.submit(pod("p", queue="a"), pod("waits", queue="a", node_selector={"no": "where"}))
    world.start(job("j", 5, pod("", queue="a")))
    assert world.tasks("j") == [0, 1]
    world.apply(queue("a", limit=8, default_requests={"cpu": "1", "memory": "1Gi"}))
    world.restart()
    world.update("waits", priority=1)
    world.update_job("j", priority=1)
    assert world.tasks("j") == [0, 1, 2]
    for each in world.engine.queries.pods():
        assert each.shape.requests == {"cpu": 2000, "pods": 1}
    assert world.job("j").spec.tasks[0].template.spec.containers[0].resources.requests == {
        "cpu": "2"
    }


def test_dry_runs_and_explain_see_the_defaults(world):
    world.apply(*QUEUES)
    world.add(node("n", 3))
    queries, batch = world.engine.queries, submissions([pod(name, queue="a") for name in "pq"])
    assert [each.node_name for _, each in world.whole(queries.dry_run, batch)] == ["n", ""]
    assert queries.placeholder(batch[0].template).shape.requests["cpu"] == 2000


@pytest.mark.parametrize(("uid", "cpu"), [("", 2000), ("admitted-elsewhere", None)])
def test_a_dumps_pod_gets_defaults_only_if_it_was_never_submitted(world, uid, cpu):
    dump, message = world.engine.import_dump(), pod("p", queue="a")
    dump.add_objects(QUEUES)
    (submission,) = submissions([message])
    message.metadata.uid = uid
    assert dump.placeholder(submission.template, message).shape.requests.get("cpu") == cpu


def test_a_batch_of_alike_pods_or_jobs_is_defaulted_once(world, monkeypatch):
    world.apply(*QUEUES)
    parsed, parse = [], Template.parse
    monkeypatch.setattr(Template, "parse", lambda data: parsed.append(data) or parse(data))
    world.submit(*(pod(f"p{i}", queue="a") for i in range(20)))
    world.start(*(job(f"j{i}", 2, pod("", queue="a")) for i in range(20)))
    assert len(parsed) == 2


def test_a_pod_with_a_share_of_a_gpu_gets_no_whole_one(world):
    world.apply(queue("default", default_requests={GPU: "1"}))
    shared = pod("shared")
    shared.spec.gpu.share_milli = 500
    world.submit(shared, pod("whole"))
    assert [world[name].shape.requests.get(GPU) for name in ("shared", "whole")] == [None, 1]


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        ({"default_requests": {"cpu": "lots"}}, r"default_requests\[cpu\]"),
        ({"default_requests": {"pods": "1"}}, "default_requests: 'pods' is not a resource"),
        ({"default_requests": {"cpu": "3"}, "limit": 2}, r"requests\[cpu\]: is more than the"),
        ({"max_grace_period_seconds": -1}, "max_grace_period_seconds"),
        ({"reclaim_grace_period_seconds": 2**40}, "reclaim_grace_period_seconds"),
    ],
)
def test_a_wrong_rule_is_refused_by_name(world, spec, error):
    with pytest.raises(Invalid, match=error):
        world.apply(queue("a", **spec))


def test_defaults_that_add_up_to_too_much_are_refused(world):
    world.apply(queue("default", default_requests={"memory": str(2**53)}))
    two = pod("p", containers=[container("one"), container("two")])
    with pytest.raises(Invalid, match=r"pods\[0\].spec: requests more than 2\^53"):
        world.submit(two)
    with pytest.raises(Invalid, match=r"jobs\[0\].spec.tasks\[0\].template.spec: requests more"):
        world.start(job("j", 1, two))
