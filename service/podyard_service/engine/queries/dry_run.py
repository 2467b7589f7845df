"""Dry runs: the cycle's own decisions, on a cluster that is put back afterwards."""

from collections.abc import Sequence

from podyard.v1.explanation_pb2 import Placement
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import WrongState
from podyard_service.engine.lifecycle.pod_index import Submission
from podyard_service.engine.model.catalog import Entry
from podyard_service.engine.model.pod import LAST_ARRIVAL, Pod
from podyard_service.engine.model.shape import Standing
from podyard_service.engine.model.template import Template
from podyard_service.engine.scheduling.cycle import KEPT_VICTIMS
from podyard_service.engine.scheduling.decisions import Bind
from podyard_service.engine.scheduling.trial import Trial


def stand_in(engine: Engine, template: Template, standing: Standing, name: str = "") -> Pod:
    """A pod that has no record and waits in no queue."""
    shape = engine.pods.catalog.shape(template.frame.family, template.demand, standing)
    return Pod(LAST_ARRIVAL, "", name, Entry(0, template, shape), shape, 0.0)


def rehearse(
    engine: Engine, submissions: Sequence[Submission], now: float
) -> list[tuple[str, Placement]]:
    """Each pod's name and what would become of it, if no other pod were waiting."""
    standings, names = engine.admit_all(submissions), engine.pods.names(submissions)
    pods = [
        stand_in(engine, submission.template, standing, name)
        for submission, standing, name in zip(submissions, standings, names, strict=True)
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
    if holdup := engine.decider.holdup(pod, now):
        return Placement(message=holdup.verdict.message)
    decision = engine.decider.decide(pod, engine.rankings.of(pod.shape), [], now)
    if isinstance(decision, Bind):
        trial.bind(pod, decision)
        return Placement(node_name=decision.node.name)
    placement = Placement(message=decision.diagnosis.verdict.message)
    if choice := decision.preempt:
        for victim in choice.victims:
            trial.evict(victim)
        trial.nominate(pod, choice.node)
        placement.nominated_node_name = choice.node.name
        placement.victims.extend(sorted(map(str, choice.victims))[:KEPT_VICTIMS])
    return placement
