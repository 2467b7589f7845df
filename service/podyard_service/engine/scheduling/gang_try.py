"""A try for a whole gang: its members are placed one by one on trial, and all are taken back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from random import Random

import numpy as np

from podyard_service.engine.framework.diagnosis import Diagnosis
from podyard_service.engine.framework.interface import Event
from podyard_service.engine.framework.ranking_cache import RankingCache
from podyard_service.engine.jobs.gangs import largest_first
from podyard_service.engine.jobs.room import copies, scaled
from podyard_service.engine.model.candidate import Candidate
from podyard_service.engine.model.catalog import Catalog
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.status_reason import Reason, StatusReason
from podyard_service.engine.preemption.evaluator import PreemptionEvaluator, counts_as_gone
from podyard_service.engine.scheduling.decisions import Bind, GangBind, GangWait
from podyard_service.engine.scheduling.trial import Trial
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.counts import Count
from podyard_service.engine.state.node_labels import label_column
from podyard_service.engine.state.view import OneNode

_DOMAINS_PREEMPTED = 16  # how many domains are tried with preemption, the emptiest first


class GangTry:
    """Changes nothing, and raises whatever a plugin raises.

    Members go largest first, each to its best node. That is greedy: a gang of several templates may
    wait although some other arrangement would fit.
    """

    def __init__(
        self,
        job: Job,
        core: list[Pod],
        cluster: Cluster,
        catalog: Catalog,
        rankings: RankingCache,
        preemption: PreemptionEvaluator,
        excluded: Callable[[Pod], Mask | None],
        avoid: Collection[int],
        rng: Random,
        now: float,
    ) -> None:
        self._job = job
        self._core = largest_first(core, cluster)
        self._wanted = Counter(pod.shape for pod in self._core)
        self._cluster = cluster
        self._catalog = catalog
        self._rankings = rankings
        self._preemption = preemption
        self._excluded = excluded
        self._avoid = avoid
        self._rng = rng
        self._now = now

    def decide(self) -> GangBind | GangWait:
        held = {pod: pod.nominated for pod in self._core if pod.nominated}
        with self._trial() as outer:
            for pod in held:
                outer.nominate(pod, None)
            whole = len(held) == len(self._core)
            if whole and (
                binds := self._where_nominated({p: n.row for p, n in held.items()}, False)
            ):
                return GangBind(binds)
            for domain in self._domains(self._cluster.free):
                if placed := self._place(domain, preempt=False):
                    return GangBind({pod: bind for pod, (bind, _) in placed.items()})
            invalidating_counts = [
                self._rankings.of(shape).rules.invalidating_counts() for shape in self._wanted
            ]
            wait = GangWait(
                self._diagnosis(), invalidating_counts=frozenset().union(*invalidating_counts)
            )
            if held:
                sound = whole and self._where_nominated({p: n.row for p, n in held.items()}, True)
                return wait._replace(withdraw=not sound)
            if self._preemption.has_chance(
                self._rankings.of(self._core[0].shape).rules, self._core[0].shape
            ):
                domains = list(self._domains(self._cluster.allocatable))[::-1]
                for domain in domains[:_DOMAINS_PREEMPTED]:
                    if placed := self._place(domain, preempt=True):
                        return wait._replace(
                            preempt={pod: each for pod, (_, each) in placed.items()}
                        )
            return wait

    def _trial(self) -> Trial:
        return Trial(self._cluster, self._catalog, self._now)

    def _domains(self, room: Callable[[str], np.ndarray]) -> Iterator[Mask | None]:
        """Those that `room` does not rule out, the one with the least free first."""
        cluster, key = self._cluster, self._job.spec.gang.topology_key
        codes = label_column(cluster, key).codes if key else np.ones(cluster.size, np.intp)
        enough = np.ones(codes.max(initial=0) + 1, bool)
        enough[0], free = False, np.zeros(len(enough))
        for shape, count in self._wanted.items():
            allowed = ~self._rankings.of(shape).rules.ruled_out
            most = copies(shape, lambda r: scaled(r, room(r))) * allowed
            enough &= np.bincount(codes, most, len(enough)) >= count
            now = copies(shape, lambda r: scaled(r, cluster.free(r))) * allowed
            free += np.bincount(codes, now, len(enough))
        free[codes[list(self._avoid)]] = np.inf
        for code in sorted(np.flatnonzero(enough).tolist(), key=free.__getitem__):
            yield codes == code if key else None

    def _place(
        self, domain: Mask | None, preempt: bool
    ) -> dict[Pod, tuple[Bind, Candidate]] | None:
        placed = {}
        with self._trial() as trial:
            for pod in self._core:
                excluded = self._excluded(pod)
                if domain is not None:
                    excluded = ~domain if excluded is None else excluded | ~domain
                ranking, victims = self._rankings.of(pod.shape), []
                row = ranking.pick(self._rng, self._avoid, excluded)
                if row is None and preempt:
                    rules = ranking.rules
                    if candidate := self._preemption.choose(
                        rules, pod.shape, self._rng, self._now, excluded
                    ):
                        row, victims = candidate.node.row, candidate.victims
                        self._clear(trial, pod, candidate)
                        ranking = self._rankings.of(pod.shape)
                        if ranking.rules.unfit(OneNode(row))[0]:
                            return None
                if row is None:
                    return None
                bind = Bind.to(ranking.rules, row)
                placed[pod] = bind, Candidate(bind.node, victims, 0)
                trial.bind(pod, bind)
        return placed

    def _clear(self, trial: Trial, pod: Pod, candidate: Candidate) -> None:
        """Take away the victims and those that are exiting. A gang that this breaks exits too."""
        exiting = [each for each in candidate.node.pods if counts_as_gone(each.shape, pod.shape)]
        for each in (*candidate.victims, *exiting):
            trial.remove_pod(each)
        for job in {each.shape.job for each in candidate.victims}:
            if job and job.is_gang and job.staying + job.status.succeeded < job.min_members:
                for each in job.live_pods:
                    if each.node and not each.shape.family.flags.terminating:
                        trial.evict(each)

    def _where_nominated(self, rows: dict[Pod, int], in_time: bool) -> dict[Pod, Bind] | None:
        """With `in_time`, once the pods that are exiting there are gone."""
        binds, key, cluster = {}, self._job.spec.gang.topology_key, self._cluster
        nodes = [cluster.node_at(row) for row in set(rows.values())]
        domains = {node.labels.get(key) for node in nodes}
        if key and (len(domains) > 1 or None in domains):
            return None
        shape = self._core[0].shape
        exiting = [pod for node in nodes for pod in node.pods if counts_as_gone(pod.shape, shape)]
        if in_time and not exiting:
            return None
        with self._trial() as trial:
            if in_time:
                for pod in exiting:
                    trial.remove_pod(pod)
            for pod in self._core:
                rules = self._rankings.of(pod.shape).rules
                if rules.unfit(OneNode(rows[pod]))[0]:
                    return None
                binds[pod] = Bind.to(rules, rows[pod])
                trial.bind(pod, binds[pod])
        return binds

    def _diagnosis(self) -> Diagnosis:
        """Nearly anything might help, but no exit that leaves too little for any member."""
        key, heeds, cause = self._job.spec.gang.topology_key, set[Count](), ""
        needs, preempts = [], False
        for shape in self._wanted:
            ranking = self._rankings.of(shape)
            heeds.update(ranking.rules.heeds())
            needs.append(ranking.rules.needs())
            preempts = ranking.rules.may_preempt
            if not cause and not len(ranking.best()):
                cause = f": {ranking.diagnosis().status_reason.message}"
        message = f"the gang needs room for {len(self._core)} pods at once"
        message += (f" in one {key}" if key else "") + cause
        status_reason = StatusReason(Reason.UNSCHEDULABLE, message, ("Gang",))
        least = {resource: min(each.get(resource, 0) for each in needs) for resource in needs[0]}
        events = ~Event.QUEUE_LIMIT
        return Diagnosis(status_reason, events, frozenset(heeds), least, preempts, len(self._core))
