"""Nodes that pass a pod's filters and are closed to it all the same."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from podyard.v1 import pod_pb2
from podyard_service.engine.framework.diagnosis import Diagnosis, diagnose
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking import Ranking
from podyard_service.engine.jobs.gangs import domain_of
from podyard_service.engine.lifecycle.failing_nodes import excluded_nodes
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.planner.context import PlannerContext
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, Rows, mask_of
from podyard_service.engine.state.node_labels import label_column, nodes_named
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.timeline import UNLIMITED
from podyard_service.engine.state.work import Work

_DISPLACED = (pod_pb2.CAUSE_PREEMPTED, pod_pb2.CAUSE_RECLAIMED)


class ExcludedBy(StrEnum):
    """What closes nodes to a pod. Users see the value where a plugin's name would stand."""

    DRAIN = "Drain"  # the pod was drained from the node, which is still cordoned
    NOMINATION = "Nomination"  # the pod would keep a nominee from another node
    GANG = "Gang"  # the node is outside the topology domain in which the pod's gang runs
    FAILING_NODE = "FailingNode"  # the tasks of the pod's array fail there, and not elsewhere
    OUTAGE = "Outage"  # the pod could still be running when the node goes out of service
    RESERVATION = "Reservation"  # the pod would delay a job for which the node is reserved


_LIFTED_BY = {
    ExcludedBy.DRAIN: Event.NODE_TAINTS,
    ExcludedBy.NOMINATION: Event.NOMINATION | Event.NODE_LABELS,
    ExcludedBy.GANG: Event.NODE_LABELS,
    ExcludedBy.FAILING_NODE: ~Event(0),  # any change may take the last other node away
    ExcludedBy.OUTAGE: Event.NODE_TAINTS,
    ExcludedBy.RESERVATION: Event(0),  # the planner wakes those that it holds up
}


class NodeExclusion(NamedTuple):
    """Nodes that are closed to a pod for a cause other than a filter."""

    by: ExcludedBy
    reason: str  # completes "3 ...", as a Rejection's does
    nodes: Mask

    @property
    def pod_specific(self) -> bool:
        """Whether it follows from the pod's own past, and so does not hold for its whole shape."""
        return self.by in (ExcludedBy.DRAIN, ExcludedBy.NOMINATION)


def lifted_by(exclusions: list[NodeExclusion]) -> Event:
    """The events after which nodes may no longer be excluded, or others may have room."""
    return reduce(or_, (_LIFTED_BY[each.by] for each in exclusions), Event.ROOM_FREED)


def union(exclusions: list[NodeExclusion]) -> Mask | None:
    """All the excluded nodes, or None if there is no exclusion."""
    return np.logical_or.reduce([each.nodes for each in exclusions]) if exclusions else None


def lasting_exclusions(pod: Pod, context: PlannerContext) -> list[NodeExclusion]:
    """The nodes that the pod's past or its job closes to it. Raises PluginError."""
    cluster, job, exclusions = context.cluster, pod.shape.job, []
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
    if job and (domain := domain_of(job, cluster)) is not None:
        reason = "node(s) were outside the gang's domain"
        exclusions.append(NodeExclusion(ExcludedBy.GANG, reason, ~domain))
    if job and job.progress.failing_nodes and (names := excluded_nodes(job)):
        exclusions += _of_failing_nodes(names, pod, context)
    return exclusions


def near_nominees(pod: Pod, context: PlannerContext) -> list[NodeExclusion]:
    """The nodes on which a preempted plain pod would spoil a nomination, and be evicted again.

    With jobs or queues the planner's search sees to that instead.
    """
    by_count, shape = context.nominator.by_count, pod.shape
    if not by_count or pod.nominated or context.guards_nominations():
        return []
    if not pod.attempts or pod.attempts[-1].cause not in _DISPLACED:
        return []
    spoilt = [
        _surroundings(nominee, pod, context.cluster)
        for nominee in set(by_count.subscribers_of(shape.family))
        if nominee.shape.priority > shape.priority
    ]
    if not spoilt:
        return []
    return [of_nominations(np.logical_or.reduce(spoilt))]


def of_nominations(nodes: Mask) -> NodeExclusion:
    return NodeExclusion(ExcludedBy.NOMINATION, "node(s) were near a nominated pod", nodes)


def of_outages(cluster: Cluster, start: float, end: float) -> list[NodeExclusion]:
    nodes = cluster.outages.overlapping(start, end)
    if nodes is None:
        return []
    return [NodeExclusion(ExcludedBy.OUTAGE, "node(s) had a planned outage", nodes)]


def of_reservations(cluster: Cluster, contested: Mapping[Reservation, Rows]) -> list[NodeExclusion]:
    return [
        NodeExclusion(
            ExcludedBy.RESERVATION,
            f"node(s) were reserved for job {reservation.job}",
            mask_of(rows, cluster.size),
        )
        for reservation, rows in contested.items()
    ]


def diagnose_pod(ranking: Ranking, exclusions: list[NodeExclusion]) -> Diagnosis:
    """Why a pod fits on no node that is open to it: the filters' reasons, and the exclusions'."""
    return _with_exclusions(ranking, exclusions) if exclusions else ranking.diagnosis()


def _of_failing_nodes(names: list[str], pod: Pod, context: PlannerContext) -> list[NodeExclusion]:
    """The exclusion of the nodes that fail a job's tasks, unless no other could run the pod."""
    cluster, ranking = context.cluster, context.rankings.of(pod.shape)
    if any(each.concerns(pod.shape.requests) for each in ranking.rules.profile.extenders):
        return []  # an extender may reject every other node
    nodes = nodes_named(cluster, names)
    feasible, _ = ranking.feasible_scores()
    if nodes[feasible].all():
        with context.room([Work([pod], cluster.queue_tree)]) as room:
            room.become(cluster.timeline.gone_by(UNLIMITED), ())
            if not (room.openings(pod.shape).feasible & ~nodes).any():
                return []
    reason = "node(s) kept failing the job's tasks"
    return [NodeExclusion(ExcludedBy.FAILING_NODE, reason, nodes)]


def _with_exclusions(ranking: Ranking, exclusions: list[NodeExclusion]) -> Diagnosis:
    """Each feasible node counts under the first exclusion that has it."""
    suited = ~ranking.rules.ruled_out
    exclusions = [
        each for each in exclusions if each.by is not ExcludedBy.RESERVATION or each.nodes @ suited
    ]
    rows, _ = ranking.feasible_scores()
    counts = {}
    for exclusion in exclusions:
        excluded = exclusion.nodes[rows]
        if count := int(excluded.sum()):
            counts[exclusion.reason] = count
            rows = rows[~excluded]
    # An exclusion may also be what keeps the pod from preempting, so each is named.
    causes = dict.fromkeys(each.by for each in exclusions)
    diagnosis = diagnose(ranking.rules, counts).also_rejected_by(*map(str, causes))
    reserved = next((each for each in exclusions if each.by is ExcludedBy.RESERVATION), None)
    if reserved and reserved.reason not in counts:
        # Room that is freed there later will wake no try, and so give no newer reason.
        reason = diagnosis.status_reason
        message = f"{reason.message} Some {reserved.reason}."
        diagnosis = diagnosis._replace(status_reason=replace(reason, message=message))
    return diagnosis._replace(
        wakes_on=diagnosis.wakes_on | lifted_by(exclusions),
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
