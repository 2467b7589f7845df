"""The first pods of a queue, found without sorting it, are those that sorting finds."""

from random import Random

from podyard.v1.token_service_pb2 import ROLE_SUBMITTER, ROLE_VIEWER, Token
from podyard_service.admission.pods import template_of
from podyard_service.api.access.auth import Caller
from podyard_service.config import load_profiles
from podyard_service.engine.core import Engine
from podyard_service.engine.model.pod import SubQueue
from podyard_service.engine.model.submissions import Submission
from podyard_service.web.dashboard.pod_rows import sub_queues
from tests.support.builders import pod
from tests.support.world import parts_of


def test_the_summary_is_that_of_a_full_scan():
    rng = Random(1)
    engine = Engine(load_profiles(None), rng)
    templates = [
        template_of(pod("", 1, namespace=namespace, priority=priority), "owner")
        for namespace in ("red", "blue")
        for priority in range(4)
    ]
    pods = engine.submit_pods([Submission(rng.choice(templates), f"p{i}") for i in range(200)], 0)
    callers = (
        Caller(Token(role=ROLE_VIEWER)),
        Caller(Token(role=ROLE_SUBMITTER, namespaces=["red"])),
    )
    for _ in range(30):
        for each in rng.choices(pods, k=40):
            parts_of(engine).queue.remove(each)
            if queue := rng.choice([None, *SubQueue]):
                parts_of(engine).queue.add(
                    each, queue, 1 + rng.random() if queue is SubQueue.BACKOFF else None
                )
        for caller in callers:
            for queue, found in sub_queues(engine.queries, caller).items():
                own = [
                    p
                    for p in pods
                    if p.sub_queue is queue and caller.has_namespace(p.shape.namespace)
                ]
                own.sort(key=lambda p: p.backoff_until or p.rank)
                assert found["count"] == len(own)
                assert [row["name"] for row in found["first"]] == [p.name for p in own[:5]]
