"""Sorts manifests into what the server lacks, what it has, and what has to change."""

from dataclasses import dataclass, field
from typing import NamedTuple

from podyard import AsyncClient
from podyard._internal.kinds import ApiObject, Manifest
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import PriorityClass, Queue
from podyard.v1.pod_pb2 import Pod
from podyard_cli.applying.inputs import Input
from podyard_cli.applying.job_changes import JobUpdate, job_update_for
from podyard_cli.applying.pod_changes import PodUpdate, pod_update_for
from podyard_cli.targets import Key, existing, key_of


class ChangedPod(NamedTuple):
    """A manifest's pod, the server's pod of that name, and the update between them."""

    entry: Input[Pod]
    live: Pod
    update: PodUpdate


class ChangedJob(NamedTuple):
    """A manifest's job, the server's job of that name, and the update between them."""

    entry: Input[Job]
    live: Job
    update: JobUpdate


@dataclass
class ApplyDiff:
    """The inputs of an apply, sorted by what has to be done with each.

    Each input is in exactly one of the lists. Nodes and other objects are always sent, since the
    server compares those itself. `live` holds the server's pods, jobs and nodes that the inputs
    name.
    """

    live: dict[Key, Manifest]
    objects: list[Input[ApiObject]] = field(default_factory=list)
    nodes: list[Input[Node]] = field(default_factory=list)
    unchanged: list[Input[Pod | Job]] = field(default_factory=list)
    changed_jobs: list[ChangedJob] = field(default_factory=list)
    new_jobs: list[Input[Job]] = field(default_factory=list)
    changed_pods: list[ChangedPod] = field(default_factory=list)
    new_pods: list[Input[Pod]] = field(default_factory=list)


async def compare(client: AsyncClient, inputs: list[Input[Manifest]]) -> ApplyDiff:
    """Compare the inputs with what the server has.

    Fails, with nothing sent, if a pod or a job differs in a way that cannot be applied.
    """
    named = (
        e.item for e in inputs if isinstance(e.item, Pod | Job | Node) and e.item.metadata.name
    )
    diff = ApplyDiff(await existing(client, map(key_of, named)))
    default_class = await _default_class(client, inputs) if diff.live else ""
    for source, item in inputs:
        if isinstance(item, Node):
            diff.nodes.append(Input(source, item))
        elif isinstance(item, Job):
            _compare_job(diff, Input(source, item), default_class)
        elif not isinstance(item, Pod):
            diff.objects.append(Input(source, item))
        elif not isinstance(live := diff.live.get(key_of(item)), Pod):
            item.ClearField("status")
            diff.new_pods.append(Input(source, item))
        elif update := pod_update_for(Input(source, item), live, default_class):
            diff.changed_pods.append(ChangedPod(Input(source, item), live, update))
        else:
            diff.unchanged.append(Input(source, item))
    # The server checks the tree of queues as a whole, so they lead the first batch.
    diff.objects.sort(key=lambda entry: not isinstance(entry.item, Queue))
    return diff


def _compare_job(diff: ApplyDiff, entry: Input[Job], default_class: str) -> None:
    if not isinstance(live := diff.live.get(key_of(entry.item)), Job):
        entry.item.ClearField("status")
        diff.new_jobs.append(entry)
    elif update := job_update_for(entry, live, default_class):
        diff.changed_jobs.append(ChangedJob(entry, live, update))
    else:
        diff.unchanged.append(entry)


async def _default_class(client: AsyncClient, inputs: list[Input[Manifest]]) -> str:
    """The name of the default PriorityClass once the files are applied, if there is one."""
    classes = [each async for each in client.list_objects(PriorityClass)]
    classes += (entry.item for entry in inputs if isinstance(entry.item, PriorityClass))
    is_default = {each.metadata.name: each.global_default for each in classes}
    return next(filter(is_default.get, is_default), "")
