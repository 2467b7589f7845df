"""Reads the work that a waiting pod or a job stands for."""

from podyard_service.engine.jobs.gangs import min_members_of
from podyard_service.engine.jobs.status import blocking_reason
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.planner.context import PlannerContext
from podyard_service.engine.planner.exclusions import NodeExclusion, lasting_exclusions, union
from podyard_service.engine.state.work import Work


def pods_with(pod: Pod) -> list[Pod]:
    """The pods that start when this one is tried; none while too few of its gang are ready."""
    job = pod.shape.job
    return min_members_of(job) if job and job.gang_waiting else [pod]


def next_work_of(job: Job, context: PlannerContext) -> Work | None:
    """What a job would start next, or None if it waits for no room. Raises PluginError."""
    if job.progress.ending or blocking_reason(job):
        return None
    pod = min(job.ready_pods, key=lambda pod: pod.arrival, default=None)
    pod = pod or next((each for each in job.live_pods if each.nominated), None)
    pods = pods_with(pod) if pod else []
    if not pods:
        return None
    return Work(pods, context.cluster.queue_tree, union(exclusions_of(pods, context)))


def exclusions_of(pods: list[Pod], context: PlannerContext) -> list[NodeExclusion]:
    """The nodes that are closed to any of the pods, for as long as nodes and jobs stay the same."""
    distinct = [pods[0], *(pod for pod in pods[1:] if pod.attempts)]
    return [each for pod in distinct for each in lasting_exclusions(pod, context)]
