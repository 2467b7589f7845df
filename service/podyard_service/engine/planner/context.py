"""Builds the room and the stages that a search needs, from the cluster as it is."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Sized

import numpy as np

from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.node import Node
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.shape import Shape
from podyard_service.engine.planner.room import Room
from podyard_service.engine.planner.search import Stage
from podyard_service.engine.queue.nominator import Nominator
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask, mask_of, padded
from podyard_service.engine.state.nominees import counts_against
from podyard_service.engine.state.reservation import Reservation
from podyard_service.engine.state.timeline import UNLIMITED, end_if_started
from podyard_service.engine.state.work import Placed, Work, counts_of


class PlannerContext:
    """What all of the planner's questions start from. It has no state of its own."""

    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        rankings: RankingCache,
        nominator: Nominator,
        unfinished_jobs: Sized,
    ) -> None:
        self.cluster = cluster
        self.catalog = catalog
        self.rankings = rankings
        self.nominator = nominator
        self._unfinished_jobs = unfinished_jobs

    def guards_nominations(self) -> bool:
        """Whether there are nominees, and work on other nodes must not spoil their nominations.

        kube-scheduler guards only a nominee's own node. That rule holds while there are neither
        jobs nor queues.
        """
        if not self.cluster.nominees.by_row:
            return False
        return len(self._unfinished_jobs) > 0 or len(self.cluster.queue_tree.by_name) > 1

    def room(self, works: Iterable[Work], neighbours: Iterable[Work] = ()) -> Room:
        shapes = (shape for work in works for shape in work.by_shape)
        others = (shape for work in neighbours for shape in work.by_shape)
        return Room(self.cluster, self.catalog, self.rankings, shapes, others)

    def nominees(self, now: float, pods: Iterable[Pod] | None = None) -> list[Placed]:
        """These nominees, or all. Each ends as if it were bound when its victims are gone."""
        rows: dict[tuple[Shape, float], list[int]] = defaultdict(list)
        for pod in self.cluster.nominees if pods is None else pods:
            assert pod.nominated
            start = self.nominator.starts.get(pod) or self._likely_start(pod, pod.nominated)
            rows[pod.shape, max(start, now)].append(pod.nominated.row)
        return [
            Placed(shape, np.array(each), end_if_started(shape, start), shape)
            for (shape, start), each in rows.items()
        ]

    def nominees_against(
        self, work: Work, now: float, ignored: Collection[Pod] = ()
    ) -> list[Placed]:
        """The nominees for which the work must leave room."""
        if not self.cluster.nominees.by_row:
            return []
        shape, ignored = work.shape, {*ignored, *work.pods}
        pods = (pod for pod in self.cluster.nominees if pod not in ignored)
        return self.nominees(
            now, (pod for pod in pods if counts_against(pod, shape.priority, shape.queue_name))
        )

    def nominees_but_of(self, works: Iterable[Work], now: float) -> list[Placed]:
        """The nominees around which a later start is planned. Lower ones will be bound by then."""
        if not self.cluster.nominees.by_row:
            return []
        own = {pod for work in works for pod in work.pods}
        return self.nominees(now, (pod for pod in self.cluster.nominees if pod not in own))

    def open_nodes(self, work: Work, start: float, end: float) -> Mask:
        """The nodes that are not excluded, and have no outage while the work would run."""
        cluster = self.cluster
        nodes = cluster.present
        if work.excluded is not None:
            nodes = nodes & ~padded(work.excluded, cluster.size)
        if (out_of_service := cluster.outages.overlapping(start, end)) is not None:
            nodes = nodes & ~out_of_service
        return nodes

    def stage_at(self, work: Work, start: float, others: Sequence[Placed]) -> Stage:
        """The stage of work that starts at a time, beside those of `others` that outlast that."""
        end = work.end(start) if start < UNLIMITED else np.inf
        return Stage(
            work,
            gone=self.cluster.timeline.gone_by(start),
            others=[each for each in others if each.end > start],
            nodes=self.open_nodes(work, start, end),
            start=start,
            end=end,
        )

    def reserved_stage(
        self, reservation: Reservation, now: float, beside: Work | None = None
    ) -> Stage:
        """The stage that shows a reservation to be kept. It tries the present placement first.

        Work that is placed `beside` it in the same search does not count as nominated too.
        """
        work, size = reservation.work, self.cluster.size
        nominees = self.nominees_but_of([work, beside or work], now)
        stage = self.stage_at(work, reservation.start, nominees)
        stage.first_choice = counts_of(reservation.placement, size)
        if not reservation.has_known_start:
            stage.nodes = stage.nodes & mask_of(reservation.rows, size)
        return stage

    def _likely_start(self, nominee: Pod, node: Node) -> float:
        """By when a nominee's victims are gone, if that was not kept, as across a restart."""
        job, timeline = nominee.shape.job, self.cluster.timeline
        path = self.cluster.queue_tree.account_of(nominee.shape).path
        if not (job and job.gang_waiting) and not any(each.limit for each in path):
            return last_deadline(node.pods)
        timeline.refresh()
        return float(timeline.end.max(where=timeline.terminating(), initial=0))


def by_start(reservations: Iterable[Reservation]) -> list[Reservation]:
    return sorted(reservations, key=lambda each: (each.start, each.seniority))


def last_deadline(pods: Iterable[Pod]) -> float:
    """By when those of some bound pods that are terminating are gone, or 0 if none is."""
    evictions = (pod.attempts[-1].eviction for pod in pods)
    return max((each.deadline for each in evictions if each), default=0)
