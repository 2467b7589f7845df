"""The promises. Each reads a Record and yields one line for each time that it was broken."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import groupby, pairwise

from podyard.v1.pod_pb2 import CAUSE_NODE_LOST, CAUSE_TIMED_OUT
from podyard.v1.watch_service_pb2 import EVENT_TYPE_ADDED
from tests.chaos.record import apply, attempts, finished, revision, subject

PROMISES = []


def promise(check):
    PROMISES.append(check)
    return check


def broken(record):
    """The breaches of each promise that has any, by its name."""
    return {check.__name__: found for check in PROMISES if (found := list(check(record)))}


@promise
def no_acknowledged_pod_is_lost(record):
    committed = _last_states(record)
    for ticket, uid in record.acknowledged.items():
        if uid not in (committed if uid in record.deleted else record.pods):
            yield f"pod {ticket} ({uid}) is gone"


@promise
def no_retry_submits_twice(record):
    added = (e for e in record.history if e.type == EVENT_TYPE_ADDED and not e.pod.status.job_name)
    tickets = Counter(subject(e).metadata.annotations.get("ticket") for e in added)
    for ticket, count in tickets.items():
        if ticket and count > 1:
            yield f"ticket {ticket} was added {count} times"


@promise
def every_job_runs_each_task_to_its_end(record):
    jobs = {e.job.metadata.uid: e.job for e in record.history if e.HasField("job")}
    done = defaultdict(list)
    for pod in record.pods.values():
        if pod.status.job_name and pod.status.phase == "Succeeded":
            done[pod.status.job_name].append(pod.status.task_index)
    for ticket, uid in record.jobs.items():
        if uid not in jobs or jobs[uid].status.phase != "Succeeded":
            yield f"job {ticket} ({uid}) has not succeeded"
            continue
        job = jobs[uid]
        indexes = done[job.metadata.name]
        # A gang that starts again repeats the tasks that had succeeded.
        ran = sorted(set(indexes) if job.spec.HasField("gang") else indexes)
        if ran != list(range(job.spec.tasks[0].count)):
            yield f"job {ticket} ran the tasks {ran}"


@promise
def no_gang_is_partly_bound(record):
    jobs, staying = {}, defaultdict(set)
    for commit in _commits(record):
        for event in commit:
            pod = event.pod
            if event.job.spec.HasField("gang"):
                jobs[event.job.metadata.name] = event.job
            elif name := pod.status.job_name:
                leaving = finished(pod) or pod.metadata.HasField("deletion_timestamp")
                bound = pod.status.node_name and not leaving
                (staying[name].add if bound else staying[name].discard)(pod.metadata.uid)
        for name in [name for name, members in staying.items() if members and name in jobs]:
            spec, status = jobs[name].spec, jobs[name].status
            if len(staying[name]) + status.succeeded < (
                spec.gang.min_members or spec.tasks[0].count
            ):
                yield f"gang {name} has {len(staying[name])} at revision {revision(commit[-1])}"


@promise
def acknowledged_cancels_and_deletes_hold(record):
    for uid in record.deleted & record.pods.keys():
        yield f"pod {uid} was deleted, and is still there"
    for uid in record.cancelled & record.pods.keys():
        if not finished(record.pods[uid]):
            yield f"pod {uid} was cancelled, and is {record.pods[uid].status.phase}"


@promise
def no_attempt_starts_twice(record):
    starts = Counter((mark.uid, mark.attempt) for mark in record.marks if mark.word == "start")
    for (uid, attempt), count in starts.items():
        if count > 1:
            yield f"attempt {attempt} of pod {uid} started {count} times"


@promise
def only_committed_attempts_start(record):
    committed = attempts(record)
    for word, uid, number, node in record.marks:
        bound = committed.get((uid, number))
        if word == "start" and (bound is None or bound.node_name != node):
            yield f"attempt {number} of pod {uid} started on {node}, where it was never bound"


@promise
def at_most_once_pods_never_overlap(record):
    pods, latest = _last_states(record), defaultdict(int)
    for _, uid, attempt, _ in record.marks:
        if attempt < latest[uid] and uid in pods and pods[uid].spec.at_most_once:
            yield f"attempt {attempt} of pod {uid} ran after attempt {latest[uid]} had started"
        latest[uid] = max(latest[uid], attempt)


@promise
def no_node_is_overcommitted(record):
    """As committed, and as the pods ran. What a lost node still runs no longer counts."""
    offered = {
        event.node.metadata.name: int(event.node.status.capacity["cpu"])
        for event in record.history
        if event.HasField("node")
    }
    last = _last_states(record)

    def excess(holders):
        used = Counter()
        for uid, node in holders:
            used[node] += _cpus(last[uid])
        return [(node, cpus) for node, cpus in used.items() if cpus > offered.get(node, 0)]

    for at, bound in _bound_pods(record):
        for node, cpus in excess((uid, pod.status.node_name) for uid, pod in bound.items()):
            yield f"{node} has {cpus} CPUs bound at revision {at}"

    counted = {key for key, each in attempts(record).items() if each.cause != CAUSE_NODE_LOST}
    marks = [mark for mark in record.marks if (mark.uid, mark.attempt) in counted]
    final = {mark[1:]: index for index, mark in enumerate(marks)}
    running = set()
    for index, mark in enumerate(marks):
        if mark.word == "start":
            running.add(mark[1:])
            for node, cpus in excess((uid, node) for uid, _, node in running if node == mark.node):
                yield f"{node} ran pods with {cpus} CPUs when pod {mark.uid} started"
        if final[mark[1:]] == index:
            running.discard(mark[1:])


@promise
def no_queue_passes_its_limit(record):
    queues = {
        event.other.queue.metadata.name: event.other.queue.spec
        for event in record.history
        if event.other.HasField("queue")
    }
    for at, bound in _bound_pods(record):
        used = Counter()
        for pod in bound.values():
            name = pod.spec.queue
            while name in queues:
                used[name] += _cpus(pod)
                name = queues[name].parent
        for name, cpus in used.items():
            if "cpu" in queues[name].limit and cpus > int(queues[name].limit["cpu"]):
                yield f"queue {name} has {cpus} CPUs bound at revision {at}"


@promise
def no_time_limit_ends_early(record):
    """Pods run for seconds, and their limits are half an hour."""
    for (uid, number), attempt in attempts(record).items():
        if CAUSE_TIMED_OUT in (attempt.cause, attempt.eviction.cause):
            yield f"attempt {number} of pod {uid} was stopped for its time limit"


@promise
def watches_are_ordered_and_gapless(record):
    for watcher, events in {**record.watched, "the last watcher": record.history}.items():
        revisions = [0, *map(revision, events)]
        for before, after in pairwise(revisions):
            if after != before + 1:
                yield f"{watcher} got revision {after} after {before}"


@promise
def watches_show_only_what_is_committed(record):
    committed = {revision(event): event for event in record.history}
    for watcher, events in record.watched.items():
        for event in events:
            if event != committed.get(revision(event)):
                yield f"{watcher} saw a revision {revision(event)} that the database does not hold"


@promise
def lists_agree_with_watches(record):
    pods, events = {}, iter(record.history)
    reached = 0
    for at, listed in sorted(record.listed, key=lambda each: each[0]):
        while reached < at and (event := next(events, None)):
            apply(event, pods)
            if finished(event.pod):
                pods.pop(event.pod.metadata.uid, None)
            reached = revision(event)
        if listed != {uid: pod.metadata.revision for uid, pod in pods.items()}:
            yield f"the list at revision {at} is not what the events up to there add up to"


@promise
def every_feasible_pod_is_placed(record):
    """A pod that was left alone has run to its end, which it says itself."""
    ended = {mark.uid for mark in record.marks if mark.word == "end"}
    for uid, pod in record.pods.items():
        status = pod.status
        if uid in record.cancelled or uid in record.deleted:
            continue
        match pod.metadata.labels["fate"]:
            case "runs" if status.phase != "Succeeded" or uid not in ended:
                yield f"pod {uid} did not run to its end: {status.phase}, {status.message}"
            case "placed" if not status.node_name:
                yield f"pod {uid} has no node: {status.message}"


@promise
def nothing_fails_unexplained(record):
    yield from record.surprises


def _last_states(record):
    return {e.pod.metadata.uid: e.pod for e in record.history if e.HasField("pod")}


def _cpus(pod):
    return int(pod.spec.containers[0].resources.requests["cpu"])


def _bound_pods(record):
    """The last revision of each commit, and the pods that hold room after it, by uid.

    Within one commit a bind may come before the exit that made room for it.
    """
    bound = {}
    for commit in _commits(record):
        for event in commit:
            apply(event, bound)
            if finished(event.pod) or not event.pod.status.node_name:
                bound.pop(event.pod.metadata.uid, None)
        yield revision(commit[-1]), bound


def _commits(record):
    ends = sorted(record.commit_ends)
    return (
        list(each) for _, each in groupby(record.history, lambda e: bisect_left(ends, revision(e)))
    )
