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
from podyard_service.engine.state.counts import CountSubscribers
from podyard_service.engine.state.node_labels import label_column, nodes_named

_DISPLACED = (pod_pb2.CAUSE_PREEMPTED, pod_pb2.CAUSE_RECLAIMED)
_LIFTED_BY = Event.NOMINATION | Event.ROOM_FREED | Event.NODE_LABELS | Event.NODE_TAINTS


class NodeExclusion(NamedTuple):
    name: str  # stands where a plugin's would
    reason: str
    nodes: Mask
    personal: bool = False  # it holds for this pod, not for its whole shape


def union(exclusions: list[NodeExclusion]) -> Mask | None:
    return np.logical_or.reduce([each.nodes for each in exclusions]) if exclusions else None


def after_eviction(
    pod: Pod, cluster: Cluster, nominees_by_count: CountSubscribers[Pod]
) -> list[NodeExclusion]:
    """Keeps an evicted pod from where it would be evicted again, without end."""
    exclusions = []
    drained = [
        each.node_name
        for each in pod.attempts
        if each.cause == pod_pb2.CAUSE_DRAINED
        and (node := cluster.nodes.get(each.node_name))
        and node.message.spec.unschedulable
    ]
    if drained:
        exclusions.append(
            NodeExclusion("Drain", "node(s) had drained it", nodes_named(cluster, drained), True)
        )
    if nominees_by_count and pod.attempts[-1].cause in _DISPLACED and not pod.nominated:
        shape = pod.shape
        spoilt = [
            _surroundings(nominee, pod, cluster)
            for nominee in set(nominees_by_count.heeding(shape.family))
            if nominee.shape.priority > shape.priority
            or nominee.shape.queue_name != shape.queue_name
        ]
        if spoilt:
            nodes = np.logical_or.reduce(spoilt)
            exclusions.append(
                NodeExclusion("Nomination", "node(s) were near a nominated pod", nodes, True)
            )
    return exclusions


def diagnose(pod: Pod, ranking: Ranking, exclusions: list[NodeExclusion]) -> Diagnosis:
    """For a pod that fits on no node that is open to it."""
    rules = ranking.rules
    if exclusions:
        rows: Rows = ranking.feasible_scores()[0]
        further = {}
        for exclusion in exclusions:
            if count := int(exclusion.nodes[rows].sum()):
                further[exclusion.reason], rows = count, rows[~exclusion.nodes[rows]]
        diagnosis = rules.diagnose(further)
        # A fence may also be what keeps it from preempting, so each is named.
        names = *diagnosis.status_reason.rejected_by, *(each.name for each in exclusions)
        status_reason = diagnosis.status_reason._replace(rejected_by=names)
        diagnosis = diagnosis._replace(
            status_reason=status_reason, wakes_on=diagnosis.wakes_on | _LIFTED_BY
        )
    else:
        diagnosis = ranking.diagnosis()
    if rules.may_preempt and any(
        each.guarantee for each in rules.cluster.queue_tree.queue_of(pod.shape).path
    ):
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
