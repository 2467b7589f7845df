"""Nodes that pass a pod's filters and are closed to it all the same."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.diagnosis import Diagnosis, diagnose
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.state.bound_pods import NEVER_ENDS, BoundPodMatrix, WithoutPods
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.counts import CountSubscribers
from podyard_service.engine.state.node_labels import label_column, nodes_named

_DISPLACED = (pod_pb2.CAUSE_PREEMPTED, pod_pb2.CAUSE_RECLAIMED)
_BEARS_ON_RECLAIMS = ~Event.NOMINATION  # every event but that one
_LIFTED_BY = Event.NOMINATION | Event.ROOM_FREED | Event.NODE_LABELS | Event.NODE_TAINTS


class ExcludedBy(StrEnum):
    """What closes nodes to a pod. Users see the value where a plugin's name would stand."""

    DRAIN = "Drain"  # the pod was drained from the node, which is still cordoned
    NOMINATION = "Nomination"  # the pod was preempted, and would spoil a nomination there
    GANG = "Gang"  # the node is outside the topology domain in which the pod's gang runs
    FAILING_NODE = "FailingNode"  # the tasks of the pod's array fail there, and not elsewhere
    RESERVATION = "Reservation"  # the pod would delay a job for which the node is reserved


class NodeExclusion(NamedTuple):
    """Nodes that are closed to a pod for a cause other than a filter."""

    by: ExcludedBy
    reason: str  # completes "3 ...", as a Rejection's does
    nodes: Mask

    @property
    def pod_specific(self) -> bool:
        """Whether it follows from the pod's own past, and so does not hold for its whole shape."""
        return self.by in (ExcludedBy.DRAIN, ExcludedBy.NOMINATION)


def union(exclusions: list[NodeExclusion]) -> Mask | None:
    """All the excluded nodes, or None if there is no exclusion."""
    return np.logical_or.reduce([each.nodes for each in exclusions]) if exclusions else None


def after_eviction(
    pod: Pod, cluster: Cluster, nominees_by_count: CountSubscribers[Pod]
) -> list[NodeExclusion]:
    """The nodes that are closed to an evicted pod, to prevent a loop of evictions."""
    if not pod.attempts:
        return []
    exclusions = []
    drained = [
        each.node_name
        for each in pod.attempts
        if each.cause == pod_pb2.CAUSE_DRAINED
        and (node := cluster.nodes.get(each.node_name))
        and node.message.spec.unschedulable
    ]
    if drained:
        nodes = nodes_named(cluster, drained)
        exclusions.append(NodeExclusion(ExcludedBy.DRAIN, "node(s) had drained it", nodes))
    if nominees_by_count and pod.attempts[-1].cause in _DISPLACED and not pod.nominated:
        shape = pod.shape
        spoilt = [
            _surroundings(nominee, pod, cluster)
            for nominee in set(nominees_by_count.subscribers_of(shape.family))
            if nominee.shape.priority > shape.priority
            or nominee.shape.queue_name != shape.queue_name
        ]
        if spoilt:
            nodes, reason = np.logical_or.reduce(spoilt), "node(s) were near a nominated pod"
            exclusions.append(NodeExclusion(ExcludedBy.NOMINATION, reason, nodes))
    return exclusions


def of_failing_nodes(
    names: list[str], ranking: Ranking, bound_pods: BoundPodMatrix
) -> list[NodeExclusion]:
    """The exclusion of the nodes that fail a job's tasks, unless no other could run the shape."""
    rules = ranking.rules
    cluster = rules.cluster
    nodes = nodes_named(cluster, names)
    feasible, _ = ranking.feasible_scores()
    if nodes[feasible].all():
        bound_pods.refresh()
        mortal = (bound_pods.ids > 0) & (bound_pods.end < NEVER_ENDS)
        emptied = WithoutPods(np.arange(cluster.size), bound_pods, bound_pods.ids, mortal)
        if not (cluster.present & ~nodes & ~rules.unfit(emptied, ignore_nominees=True)).any():
            return []
    reason = "node(s) kept failing the job's tasks"
    return [NodeExclusion(ExcludedBy.FAILING_NODE, reason, nodes)]


def diagnose_pod(pod: Pod, ranking: Ranking, exclusions: list[NodeExclusion]) -> Diagnosis:
    """Why a pod fits on no node that is open to it: the filters' reasons, and the exclusions'."""
    diagnosis = _with_exclusions(ranking, exclusions) if exclusions else ranking.diagnosis()
    rules = ranking.rules
    path = rules.cluster.queue_tree.queue_of(pod.shape).path
    if rules.may_preempt and any(queue.guarantee for queue in path):
        return diagnosis._replace(wakes_on=diagnosis.wakes_on | _BEARS_ON_RECLAIMS)
    return diagnosis


def _with_exclusions(ranking: Ranking, exclusions: list[NodeExclusion]) -> Diagnosis:
    """Each feasible node counts under the first exclusion that has it."""
    rows, _ = ranking.feasible_scores()
    counts = {}
    for exclusion in exclusions:
        excluded = exclusion.nodes[rows]
        if count := int(excluded.sum()):
            counts[exclusion.reason] = count
            rows = rows[~excluded]
    # An exclusion may also be what keeps the pod from preempting, so each is named.
    causes = [each.by for each in exclusions]
    diagnosis = diagnose(ranking.rules, counts).also_rejected_by(*map(str, causes))
    wakes_on = diagnosis.wakes_on | _LIFTED_BY
    if ExcludedBy.FAILING_NODE in causes:
        wakes_on = ~Event(0)  # any change may take the last other node away
    return diagnosis._replace(
        wakes_on=wakes_on,
        behind_reservation=ExcludedBy.RESERVATION in causes,
    )


def _surroundings(nominee: Pod, pod: Pod, cluster: Cluster) -> Mask:
    """The nodes on which the pod could spoil the nomination, which guards only its own node."""
    assert nominee.nominated
    family, row = nominee.shape.family, nominee.nominated.row
    terms = (*family.affinity_terms, *pod.shape.family.affinity_terms)
    keys = {term.key for term in terms if term.anti and not term.weight}
    keys.update(each.topology_key for each in family.message().spec.topology_spread_constraints)
    if not keys or set(family.claims) & set(pod.shape.family.claims):
        return cluster.present
    columns = [label_column(cluster, key).codes for key in keys]
    near: Mask = np.logical_or.reduce([(codes == codes[row]) & (codes > 0) for codes in columns])
    return near
