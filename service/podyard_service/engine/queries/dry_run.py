"""Dry runs: the cycle's own decisions, on a cluster that is put back afterwards."""

from collections.abc import Sequence
from random import Random

from podyard.v1.explanation_pb2 import Placement
from podyard_service.engine.errors import PluginError, WrongState
from podyard_service.engine.framework.bind import Bind
from podyard_service.engine.lifecycle.default_requests import DefaultRequests
from podyard_service.engine.model.pod import KEPT_VICTIMS, Pod
from podyard_service.engine.model.submissions import Submission
from podyard_service.engine.parts import Parts
from podyard_service.engine.planner.trial import Trial
from podyard_service.engine.queries.placeholders import placeholder_pod
from podyard_service.engine.scheduling.decisions import Decision, PlannedWait, Start, Wait


def dry_run(
    parts: Parts, submissions: Sequence[Submission], now: float
) -> list[tuple[str, Placement]]:
    """Each pod's name and what would become of it, if it were the next to be tried."""
    submissions = DefaultRequests(parts.cluster.queue_tree).for_pods(submissions)
    classes = parts.resolver.resolve_all(submissions)
    rng = parts.copy_of_rng()
    names = parts.pods.names_for(submissions, rng)
    pods = [
        placeholder_pod(parts.catalog, submission.template, scheduling_class, name)
        for submission, scheduling_class, name in zip(submissions, classes, names, strict=True)
    ]
    placements = {}
    with Trial(parts.cluster, parts.catalog, now) as trial:
        for pod in sorted(pods, key=lambda pod: pod.rank):
            try:
                placements[pod] = _try(parts, pod, trial, rng, now)
            except PluginError as error:
                parts.rankings.forget(pod.shape)
                raise WrongState(f"a plugin failed on pod {pod}: {error}") from error
    return [(pod.name, placements[pod]) for pod in pods]


def _try(parts: Parts, pod: Pod, trial: Trial, rng: Random, now: float) -> Placement:
    """Decide for one pod, and apply the decision in the trial, so that later pods see it."""
    decider = parts.decider
    if decider.has_plan():
        decision: Decision = decider.planned_try([pod], rng, now).decide()
    else:
        decision = decider.place(pod, rng, now)
    if isinstance(decision, Start):
        decision = decision.binds[pod]
    if isinstance(decision, Bind):
        trial.bind(pod, decision)
        return Placement(node_name=decision.node.name)
    assert isinstance(decision, Wait | PlannedWait)  # a placeholder has no nomination to withdraw
    placement = Placement(message=decision.diagnosis.status_reason.message)
    if isinstance(decision, Wait):
        candidate = decision.preempt
    else:
        candidate = decision.nomination.candidates[pod] if decision.nomination else None
    if candidate:
        for victim in candidate.victims:
            trial.evict(victim)
        trial.nominate(pod, candidate.node)
        placement.nominated_node_name = candidate.node.name
        placement.victims.extend(sorted(map(str, candidate.victims))[:KEPT_VICTIMS])
    return placement
