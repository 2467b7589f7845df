"""Tells the nodes that fail an array's tasks from tasks that would fail anywhere.

A broken node fails each task at once, so it is always the emptiest, and would get the whole array.
The record is in the job's progress, and so is stored with the job.
"""

from collections.abc import Mapping

from podyard.v1.job_pb2 import FailingNode
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.node import Node

_SUSPECT_TASKS = 3  # this many different tasks must fail in a row on a node
_CHANCE = 0.001  # and so many failures in a row must be less likely than this on a sound node
_MOST_NODES = 64


def suspect_nodes(job: Job) -> list[str]:
    """The names of the nodes that are the job's last resort, the excluded ones among them."""
    return [each.name for each in job.progress.failing_nodes if _is_suspect(job, each)]


def excluded_nodes(job: Job) -> list[str]:
    return [each.name for each in job.progress.failing_nodes if each.excluded]


def note_success(job: Job, name: str) -> None:
    """Clear a node on which a task has succeeded."""
    failing = job.progress.failing_nodes
    entry = next((each for each in failing if each.name == name), None)
    if entry is None:
        return
    job.progress.stray_failures += entry.failures
    failing.remove(entry)
    for each in failing:
        each.excluded = each.excluded and _is_suspect(job, each)


def note_failure(job: Job, name: str, index: int, nodes: Mapping[str, Node]) -> None:
    """Count a task's failure against a node, and exclude the node if others do better."""
    progress = job.progress
    entry = _entry(job, name)
    if entry is None:
        return
    entry.failures += 1
    if len(entry.tasks) < _SUSPECT_TASKS and index not in entry.tasks:
        entry.tasks.append(index)
    if entry.excluded or not _is_suspect(job, entry):
        return
    if job.status.succeeded > entry.succeeded_before or _runs_on_sound_node(job, nodes):
        entry.excluded = True
    elif excluded_nodes(job):
        # The tasks fail on the remaining nodes too, so the excluded ones were not to blame.
        progress.stray_failures += sum(each.failures for each in progress.failing_nodes)
        progress.ClearField("failing_nodes")


def _entry(job: Job, name: str) -> FailingNode | None:
    """A node's entry, which may displace the least suspect. None if all entries are excluded."""
    failing = job.progress.failing_nodes
    for each in failing:
        if each.name == name:
            return each
    if len(failing) == _MOST_NODES:
        least = min(failing, key=lambda each: (each.excluded, each.failures))
        if least.excluded:
            return None
        failing.remove(least)
    return failing.add(name=name, succeeded_before=job.status.succeeded)


def _is_suspect(job: Job, entry: FailingNode) -> bool:
    """Whether a node has failed more tasks in a row than the job's own failure rate explains."""
    if len(entry.tasks) < _SUSPECT_TASKS:
        return False
    stray = job.progress.stray_failures
    rate = stray / (stray + job.status.succeeded + 1)
    return rate**entry.failures < _CHANCE


def _runs_on_sound_node(job: Job, nodes: Mapping[str, Node]) -> bool:
    suspects = (nodes[name] for name in suspect_nodes(job) if name in nodes)
    return job.bound > sum(pod.shape.job is job for node in suspects for pod in node.pods)
