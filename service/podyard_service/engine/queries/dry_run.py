"""Dry runs: the cycle's own decisions, on a cluster that is put back afterwards."""

from collections.abc import Sequence

from podyard.v1.explanation_pb2 import Placement
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import WrongState
from podyard_service.engine.model.catalog import StoredTemplate
from podyard_service.engine.model.pod import LAST_ARRIVAL, Pod
from podyard_service.engine.model.shape import SchedulingClass
from podyard_service.engine.model.submissions import Submission
from podyard_service.engine.model.template import Template
from podyard_service.engine.scheduling.cycle import KEPT_VICTIMS
from podyard_service.engine.scheduling.decisions import Bind
from podyard_service.engine.scheduling.trial import Trial


def placeholder_pod(
    engine: Engine, template: Template, scheduling_class: SchedulingClass, name: str = ""
) -> Pod:
    """A pod that has no record and waits in no queue."""
    shape = engine.pods.catalog.shape(template.parsed.family, template.resources, scheduling_class)
    return Pod(LAST_ARRIVAL, "", name, StoredTemplate(0, template, shape), shape, 0.0)


def dry_run_pods(
    engine: Engine, submissions: Sequence[Submission], now: float
) -> list[tuple[str, Placement]]:
    """Each pod's name and what would become of it, if no other pod were waiting."""
    scheduling_classes, names = engine.admit_all(submissions), engine.pods.names(submissions)
    pods = [
        placeholder_pod(engine, submission.template, scheduling_class, name)
        for submission, scheduling_class, name in zip(
            submissions, scheduling_classes, names, strict=True
        )
    ]
    placements = {}
    with Trial(engine.cluster, engine.pods.catalog, now) as trial:
        for pod in sorted(pods, key=lambda pod: pod.rank):
            try:
                placements[pod] = _rehearsed(engine, pod, trial, now)
            except Exception as error:
                engine.rankings.forget(pod.shape)
                raise WrongState(f"a plugin failed on pod {pod}: {error!r}") from error
    return [(pod.name, placements[pod]) for pod in pods]


def _rehearsed(engine: Engine, pod: Pod, trial: Trial, now: float) -> Placement:
    if holdup := engine.decider.blocking_reason(pod, now):
        return Placement(message=holdup.status_reason.message)
    decision = engine.decider.decide(pod, engine.rankings.of(pod.shape), [], now)
    if isinstance(decision, Bind):
        trial.bind(pod, decision)
        return Placement(node_name=decision.node.name)
    placement = Placement(message=decision.diagnosis.status_reason.message)
    if candidate := decision.preempt:
        for victim in candidate.victims:
            trial.evict(victim)
        trial.nominate(pod, candidate.node)
        placement.nominated_node_name = candidate.node.name
        placement.victims.extend(sorted(map(str, candidate.victims))[:KEPT_VICTIMS])
    return placement
