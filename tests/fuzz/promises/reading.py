"""Reads an engine into the model, from the fields that a client gets too."""

from collections import defaultdict
from functools import lru_cache
from math import inf

from podyard.v1 import pod_pb2
from tests.fuzz.promises import model
from tests.support.builders import GPU


def cluster_of(world, pods):
    """The present moment, without reservations. `pods` are the records of the unfinished pods."""
    queries = world.engine.queries
    nodes = {name: _node(node) for name, node in queries.nodes().items()}
    jobs = {job.name: job for job in queries.jobs().values() if job.finished_at is None}
    holding, waiting, pausing, repeating = [], [], set(), set()
    victims = defaultdict(list)
    for pod in pods:
        work = work_of(world, pod)
        known = {"queue": work.queue, "priority": work.priority, "job": work.job}
        (task,) = _work(pod.template.data).tasks
        if pod.node:
            attempt = pod.attempts[-1]
            end = attempt.bound_at + task.limit + task.grace
            if attempt.eviction:
                end = attempt.eviction.deadline
            known |= {"end": end, "exiting": bool(attempt.eviction)}
            node = nodes[attempt.node_name]
            holding.append(model.Pod(work.name, task, node, attempt.devices, **known))
        elif pod.sub_queue == "backoff":
            pausing.add(pod.job_name)
        else:
            victims[work.name] += pod.victims
            if len(set(victims[work.name])) < len(victims[work.name]):
                repeating.add(work.queue)
            if pod.nominated:
                node = nodes[pod.nominated.name]
                holding.append(model.Pod(work.name, task, node, nominated=True, **known))
            if work.name == pod.name and (pod.nominated or not pod.job_name):
                waiting.append(work)
    for name, job in jobs.items():
        spec, status = job.message.spec, job.message.status
        if spec.HasField("gang"):
            ready = not status.bound and status.waiting == sum(each.count for each in spec.tasks)
        else:
            nominees = sum(pod.nominated and pod.job == name for pod in holding)
            ready = nominees < min(status.waiting, (spec.parallelism or inf) - status.bound)
        if ready and name not in pausing and status.reason != "Cancelled":
            waiting.append(_job_work(job))
    queues = tuple(_queue(name, each.spec) for name, each in queries.queues().items())
    parts = tuple(nodes.values()), tuple(holding), tuple(waiting), queues
    limit_starts = {
        name: job.status.progress.reserved_start
        for name, job in jobs.items()
        if job.status.progress.reserved_limits and job.status.progress.reserved_start > world.now
    }
    return model.Cluster(
        *parts, now=world.now, repeating=frozenset(repeating), limit_starts=limit_starts
    )


def reservations_of(world, cluster):
    """Ask GetJob about every waiting job: the reservations, and who has only an estimate."""
    found, estimated = {}, set()
    for name in dict.fromkeys(work.job for work in cluster.waiting if work.job):
        status = world.whole(world.engine.queries.job_estimate, world.job(name))
        start = status.estimated_start_time.ToMicroseconds() / 1e6 or None
        if status.reserved_nodes:
            found[name] = model.Reservation(frozenset(status.reserved_nodes), start)
        elif start:
            estimated.add(name)
    return found, frozenset(estimated)


def with_stored_starts(world, reservations):
    """The reservations, with the starts that a job's progress has although GetJob estimates none.

    Such a start is no promise, but other work must not delay it, and may need victims for that.
    """
    starts = {name: world.job(name).progress.reserved_start for name in reservations}
    return {
        name: held._replace(start=starts[name]) if starts[name] < 1e18 else held
        for name, held in reservations.items()
    }


def work_of(world, pod):
    """The piece of work that a pod is, or is a member of."""
    if not pod.job_name:
        return _work(pod.template.data)._replace(name=pod.name, job="")
    if (job := world.job(pod.job_name)).message.spec.HasField("gang"):
        return _job_work(job)
    return _work(pod.template.data)._replace(name=pod.name, job=job.name, lost=_lost(job))


def _job_work(job):
    """A whole gang, or one task of an array whose tasks are alike."""
    spec = job.message.spec
    groups = [_work(template.data) for template in job.templates]
    tasks = groups[0].tasks
    if spec.HasField("gang"):
        pairs = zip(groups, spec.tasks, strict=True)
        tasks = tuple(task for work, group in pairs for task in work.tasks * group.count)
    return groups[0]._replace(
        name=job.name, job=job.name, tasks=tasks, topology=spec.gang.topology_key, lost=_lost(job)
    )


def _lost(job):
    return frozenset(each.name for each in job.status.progress.failing_nodes if each.excluded)


@lru_cache(maxsize=1024)
def _work(template):
    pod = pod_pb2.Pod.FromString(template)
    spec = pod.spec
    requests = dict(_amounts(spec.containers[0].resources.requests))
    has_grace = spec.HasField("termination_grace_period_seconds")
    task = model.Task(
        cpu=requests.get("cpu", 0),
        gpu=requests.get("gpu", 0) or spec.gpu.share_milli,
        selector=frozenset(spec.node_selector.items()),
        labels=frozenset(pod.metadata.labels.items()),
        near=_terms(spec.affinity.pod_affinity),
        apart=_terms(spec.affinity.pod_anti_affinity),
        limit=spec.active_deadline_seconds or inf,
        grace=spec.termination_grace_period_seconds if has_grace else 30,
    )
    return model.Work("", (task,), spec.queue or "default", spec.priority)


def _terms(affinity):
    return tuple(
        model.Term(term.topology_key, frozenset(term.label_selector.match_labels.items()))
        for term in affinity.required_during_scheduling_ignored_during_execution
    )


def _amounts(quantities):
    scales = {"cpu": ("cpu", 1), "gpu": (GPU, model.WHOLE)}
    return tuple(
        (resource, int(quantities[name]) * scale)
        for resource, (name, scale) in scales.items()
        if name in quantities
    )


def _node(node):
    cpu, gpus = node.allocatable["cpu"] // 1000, node.allocatable.get(GPU, 0)
    return model.Node(node.name, cpu, gpus, frozenset(node.labels.items()))


def _queue(name, spec):
    return model.Queue(name, spec.parent, _amounts(spec.guarantee), _amounts(spec.limit))
