"""Dry runs: the cycle's own decisions, on a cluster that is put back afterwards."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from podyard.v1 import pod_pb2
from podyard.v1.explanation_pb2 import Placement
from podyard_service.engine.catalog import Entry
from podyard_service.engine.core import Engine
from podyard_service.engine.cycle import KEPT_VICTIMS
from podyard_service.engine.decisions import Bind
from podyard_service.engine.objects import Key
from podyard_service.engine.pod import Attempt, Eviction, Pod
from podyard_service.engine.pods import Submission
from podyard_service.engine.preemption import Choice
from podyard_service.engine.priorities import Standing
from podyard_service.engine.refusals import WrongState
from podyard_service.engine.template import Template

_LAST_IN_LINE = 2**62


def stand_in(engine: Engine, template: Template, standing: Standing, name: str = "") -> Pod:
    """A pod that has no record and waits in no queue."""
    shape = engine.pods.catalog.shape(template.frame.family, template.demand, *standing)
    return Pod(_LAST_IN_LINE, "", name, Entry(0, template, shape), shape, 0.0)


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
    with ExitStack() as undo:
        for pod in sorted(pods, key=lambda pod: pod.rank):
            try:
                decision = engine.cycle.decide(pod, engine.rankings.of(pod.shape), now)
            except Exception as error:
                engine.rankings.forget(pod.shape)
                raise WrongState(f"a plugin failed on pod {pod}: {error!r}") from error
            if isinstance(decision, Bind):
                _bind(engine, pod, decision, now, undo)
                placements[pod] = Placement(node_name=decision.node.name)
                continue
            placement = placements[pod] = Placement(message=decision.diagnosis.verdict.message)
            if choice := decision.preempt:
                _preempt(engine, pod, choice, now, undo)
                placement.nominated_node_name = choice.node.name
                placement.victims.extend(sorted(map(str, choice.victims))[:KEPT_VICTIMS])
    return [(pod.name, placements[pod]) for pod in pods]


def _bind(engine: Engine, pod: Pod, bind: Bind, now: float, undo: ExitStack) -> None:
    cluster = engine.cluster
    pod.attempts = (Attempt(1, bind.node.name, now),)
    cluster.place(pod, bind.node)
    undo.callback(cluster.lift, pod, bind.node)
    for message in bind.reserved:
        key = Key.of(message)
        undo.callback(cluster.objects.set, key, cluster.objects.at(key))
        cluster.objects.set(key, message)


def _preempt(engine: Engine, pod: Pod, choice: Choice, now: float, undo: ExitStack) -> None:
    cluster, node = engine.cluster, choice.node
    eviction = Eviction(pod_pb2.CAUSE_PREEMPTED, "", now)
    for victim in choice.victims:
        past = (*victim.attempts[:-1], replace(victim.attempts[-1], eviction=eviction))
        undo.callback(cluster.reshape, victim, node, victim.shape)
        cluster.reshape(victim, node, engine.pods.catalog.marked(victim.shape, past))
    cluster.nominate(pod, node)
    undo.callback(cluster.nominate, pod, None)
