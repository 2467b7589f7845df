"""Nodes that pass a pod's filters and are closed to it all the same."""

from typing import NamedTuple

import numpy as np

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.framework.rules import Diagnosis
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Rows
from podyard_service.engine.state.counts import Watchers
from podyard_service.engine.state.node_labels import label_column, nodes_named

_DISPLACED = (pod_pb2.CAUSE_PREEMPTED, pod_pb2.CAUSE_RECLAIMED)
_LIFTED_BY = Event.NOMINATION | Event.ROOM_FREED | Event.NODE_LABELS | Event.NODE_TAINTS


class Fence(NamedTuple):
    name: str  # stands where a plugin's would
    reason: str
    nodes: Mask
    personal: bool = False  # it holds for this pod, not for its whole shape


def union(fences: list[Fence]) -> Mask | None:
    return np.logical_or.reduce([each.nodes for each in fences]) if fences else None


def after_eviction(pod: Pod, cluster: Cluster, watchful: Watchers[Pod]) -> list[Fence]:
    """Keeps an evicted pod from where it would be evicted again, without end."""
    fences = []
    drained = [
        each.node_name
        for each in pod.attempts
        if each.cause == pod_pb2.CAUSE_DRAINED
        and (node := cluster.nodes.get(each.node_name))
        and node.message.spec.unschedulable
    ]
    if drained:
        fences.append(Fence("Drain", "node(s) had drained it", nodes_named(cluster, drained), True))
    if watchful and pod.attempts[-1].cause in _DISPLACED and not pod.nominated:
        shape = pod.shape
        spoilt = [
            _surroundings(nominee, pod, cluster)
            for nominee in set(watchful.heeding(shape.family))
            if nominee.shape.priority > shape.priority or nominee.shape.queue != shape.queue
        ]
        if spoilt:
            nodes = np.logical_or.reduce(spoilt)
            fences.append(Fence("Nomination", "node(s) were near a nominated pod", nodes, True))
    return fences


def diagnose(pod: Pod, ranking: Ranking, fences: list[Fence]) -> Diagnosis:
    """For a pod that fits on no node that is open to it."""
    plan = ranking.plan
    if fences:
        rows: Rows = ranking.standings()[0]
        further = {}
        for fence in fences:
            if count := int(fence.nodes[rows].sum()):
                further[fence.reason], rows = count, rows[~fence.nodes[rows]]
        diagnosis = plan.diagnose(further)
        # A fence may also be what keeps it from preempting, so each is named.
        names = *diagnosis.verdict.rejected_by, *(each.name for each in fences)
        verdict = diagnosis.verdict._replace(rejected_by=names)
        diagnosis = diagnosis._replace(verdict=verdict, wakes_on=diagnosis.wakes_on | _LIFTED_BY)
    else:
        diagnosis = ranking.diagnosis()
    if plan.may_preempt and any(each.guarantee for each in plan.cluster.shares.of(pod.shape).path):
        return diagnosis._replace(wakes_on=~Event.NOMINATION | diagnosis.wakes_on)
    return diagnosis


def _surroundings(nominee: Pod, pod: Pod, cluster: Cluster) -> Mask:
    """The nodes on which the pod could spoil the nomination, which guards only its own node."""
    assert nominee.nominated
    family, row = nominee.shape.family, nominee.nominated.row
    keys = {t.key for t in (*family.terms, *pod.shape.family.terms) if t.anti and not t.weight}
    keys.update(each.topology_key for each in family.message().spec.topology_spread_constraints)
    if not keys or set(family.claims) & set(pod.shape.family.claims):
        return cluster.present
    columns = [label_column(cluster, key).codes for key in keys]
    near: Mask = np.logical_or.reduce([(codes == codes[row]) & (codes > 0) for codes in columns])
    return near
