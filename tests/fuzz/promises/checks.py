"""The promises as checks of the model. Each yields a sentence for every breach that it finds.

Where the promise or a client's view leaves doubt, a check decides for the engine.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from tests.fuzz.promises import model

SLACK = 1  # the seconds by which the engine may put off a decision


def no_idle_room(cluster):
    """At rest, no waiting work has a placement that fits now and delays no reservation.

    Exiting and nominated pods hold their room. `model.harmless_placement` says what delays one.
    """
    for work in cluster.waiting:
        pods = cluster.others(work)
        if not model.fits(cluster, work, pods):
            continue
        if placed := model.harmless_placement(cluster, work, pods, model.rivals(cluster, work)):
            yield f"{work.name} waits, and fits on {[pod.node.name for pod in placed]}"


def guarantees_hold(cluster):
    """At rest, with no eviction under way, no work waits that its queue's guarantee covers and
    that would fit, on nodes and under limits, if some borrowed work were gone.

    `model.may_reclaim` says what is borrowed. The work need only respect the reservations of its
    own queue, and of jobs that have a guarantee too. Where reclaims have begun to go in a circle,
    `it_settles` comes first: work that its queue's higher work would displace may wait.
    """
    if _evicting(cluster):
        return
    for work in cluster.waiting:
        if not model.surely_guaranteed(cluster, work, cluster.path(work.queue)[:1]):
            continue
        if work.queue in cluster.repeating and any(_outranks(e, work) for e in cluster.waiting):
            continue
        respected = [
            each
            for each in model.rivals(cluster, work)
            if each.queue == work.queue
            or model.arguably_guaranteed(cluster, each)
            or not model.surely_guaranteed(cluster, work, cluster.path(work.queue))
        ]
        allowed = partial(model.may_reclaim, cluster, work)
        victims = model.victims_that_make_room(cluster, work, allowed, respected)
        if victims is not None:
            yield f"{work.name} waits within its guarantee, and fits without {sorted(victims)}"


def priority_preempts(cluster):
    """At rest, with no eviction under way, no work waits that does not fit now but would, on nodes
    and under limits, if its own queue's work of lower priority were gone.

    The work must respect every reservation but those of that lower work. A plain pod evicts only
    from the node that it takes, as under kube-scheduler.
    """
    if _evicting(cluster):
        return
    for work in cluster.waiting:
        lower = {pod.unit for pod in cluster.pods if _outranks(work, pod)}
        if not lower or model.fits(cluster, work, cluster.pods):
            continue
        for nodes in [cluster.nodes] if work.job else [(node,) for node in cluster.nodes]:
            victims = lower & {pod.unit for pod in cluster.pods if pod.node in nodes}
            pods, respected = cluster.without(victims), _respected(cluster, work)
            if model.harmless_placement(cluster, work, pods, respected, nodes):
                yield f"{work.name} waits, and fits without the lower {sorted(victims)}"


def no_needless_victim(cluster, work, victims, before=()):
    """Just after the work has evicted these units, it would not fit if any one of them stayed.

    Lower pods of its queue that were exiting count as gone. While it has rivals, for which other
    nodes may have been held, only the nodes that it is nominated to count, and so it is for a
    plain pod, which gets kube-scheduler's choice. `Starts` checks the
    other half of this promise: that the work then starts. `before` are the pods as they were.
    """
    respected = _respected(cluster, work)
    chosen = {pod.node for pod in cluster.pods if pod.nominated and pod.unit == work.name}
    nodes = cluster.nodes
    if chosen and (not work.job or any(each.job for each in respected)):
        nodes = tuple(node for node in nodes if node in chosen)
    for spared in sorted(victims):
        pods = [
            pod
            for pod in cluster.others(work)
            if pod.unit not in victims and not (pod.exiting and _outranks(work, pod))
        ]
        staying = [pod for pod in before or cluster.pods if pod.unit == spared]
        with_it = replace(cluster, pods=(*cluster.without({spared}), *staying))
        if model.harmless_placement(with_it, work, (*pods, *staying), respected, nodes):
            yield f"{work.name} evicted {sorted(victims)}, and fits if {spared} stays"


class Due(NamedTuple):
    """Work that must have started by a time, and why."""

    work: model.Work
    time: float
    why: str


class Starts:
    """The starts that are due, for one promise.

    A start is no longer due once the work is cancelled, a node is lost to it, or a rival waits or
    starts that has a higher priority in the same queue or a guarantee. Nothing else is an excuse:
    neither fair share, nor an earlier arrival, nor a restart.
    """

    def __init__(self):
        self.due = {}  # by job, or by plain pod

    def expect(self, work, time, why):
        name = work.job or work.name
        if name not in self.due or time < self.due[name].time:
            self.due[name] = Due(work, time, why)

    def follow(self, cluster, started):
        """Take in one step, in which the `started` work was bound."""
        waiting = {work.job or work.name for work in cluster.waiting}
        lost = {work.job: work.lost for work in cluster.waiting}
        for name, due in list(self.due.items()):
            over = name not in waiting or any(name == (each.job or each.name) for each in started)
            if (
                over
                or lost.get(name, set()) - due.work.lost
                or _excused(cluster, due.work, started)
            ):
                del self.due[name]

    def overdue(self, now):
        for name, due in list(self.due.items()):
            if now > due.time + SLACK:
                del self.due[name]
                yield f"{name} still waits at {now:g}, though {due.why}"


def a_reservation_is_kept(cluster, starts):
    """A job for which GetJob has shown reserved nodes and a start has started by that time, unless
    `Starts` has an excuse. For an array, that is its next task.
    """
    yield from starts.overdue(cluster.now)
    for work in cluster.waiting:
        held = cluster.reservations.get(work.job)
        if held and held.start is not None and not _excused(cluster, work, ()):
            why = f"at {cluster.now:g} {sorted(held.nodes)} were reserved for {held.start:g}"
            starts.expect(work, held.start, why)


def no_starvation(cluster, owed, since, tasks, longest):
    """Under an endless stream of time-limited work with no priority and no guarantee, every job
    that waited before it, and fits beside the pods that never end, starts a task.

    The bound is the time that it takes to empty the cluster, run each of the `tasks` alone for the
    `longest` limit and grace period, and do that twice, since each may first wait for the stream.
    """
    if cluster.now > since + 2 * (tasks + 1) * longest:
        for name in sorted(owed):
            yield f"{name} could fit, and has waited under the stream since {since:g}"


def it_settles(evicted, tasks):
    """Between two inputs, no unit is evicted more often than there are tasks, each of which may
    need its room once. Nor does the engine go on for ever within one instant.
    """
    for unit, count in Counter(evicted).items():
        if count > tasks:
            yield f"{unit} was evicted {count} times with no new input, among {tasks} tasks"


def questions_are_free(asked, unasked):
    """A history has the same binds, devices, nominations and evictions, at the same times, with
    and without Explain, GetJob, demand and dry runs.
    """
    for one, other in zip([*asked, "nothing"], [*unasked, "nothing"], strict=False):
        if one != other:
            yield f"with questions: {one}; without: {other}"
            return


def starts_as_easy_does(starts, reference):
    """On one node, time-limited jobs of one queue and priority start when EASY starts them."""
    wrong = [name for name in reference if starts.get(name) != reference[name]]
    if wrong:
        name = min(wrong, key=lambda each: min(starts.get(each, inf), reference[each]))
        yield f"{name} starts at {starts.get(name)}, and under EASY at {reference[name]}"


PROMISES = [
    check.__name__
    for check in (
        no_idle_room,
        guarantees_hold,
        no_needless_victim,
        a_reservation_is_kept,
        no_starvation,
        it_settles,
        questions_are_free,
        priority_preempts,
        starts_as_easy_does,
    )
]


def _evicting(cluster):
    return any(pod.exiting or pod.nominated for pod in cluster.pods)


def _outranks(one, other):
    return one.queue == other.queue and one.priority > other.priority


def _respected(cluster, work):
    return [each for each in model.rivals(cluster, work) if not _outranks(work, each)]


def _excused(cluster, work, started):
    everyone = model.Cluster(cluster.nodes, (), (*cluster.waiting, *started), cluster.queues)
    return any(
        _outranks(each, work) or model.arguably_guaranteed(cluster, each)
        for each in model.rivals(everyone, work)
        if not work.job or each.job != work.job
    )
