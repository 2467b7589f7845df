"""Sorts manifests into what the server lacks, what it has, and what has to change."""

from dataclasses import dataclass, field
from typing import NamedTuple

from podyard import AsyncClient
from podyard._objects import Other
from podyard.v1 import object_service_pb2
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.objects_pb2 import PriorityClass, Queue
from podyard.v1.pod_pb2 import Pod
from podyard_cli.applying.batches import blaming
from podyard_cli.applying.inputs import Input
from podyard_cli.applying.job_changes import JobUpdate, job_update_for
from podyard_cli.applying.pod_changes import Update, update_for
from podyard_cli.targets import Key, Object, existing, key_of

_OUTCOMES = {
    object_service_pb2.APPLY_OUTCOME_CREATED: "created",
    object_service_pb2.APPLY_OUTCOME_UPDATED: "configured",
    object_service_pb2.APPLY_OUTCOME_UNCHANGED: "unchanged",
}


class ChangedPod(NamedTuple):
    entry: Input[Pod]
    live: Pod
    update: Update


class ChangedJob(NamedTuple):
    entry: Input[Job]
    live: Job
    update: JobUpdate


@dataclass
class Plan:
    live: dict[Key, Object]
    objects: list[Input[Other]] = field(default_factory=list)
    nodes: list[Input[Node]] = field(default_factory=list)
    unchanged: list[Input[Pod | Job]] = field(default_factory=list)
    changed_jobs: list[ChangedJob] = field(default_factory=list)
    new_jobs: list[Input[Job]] = field(default_factory=list)
    changed_pods: list[ChangedPod] = field(default_factory=list)
    new_pods: list[Input[Pod]] = field(default_factory=list)


async def make_plan(client: AsyncClient, inputs: list[Input[Object]]) -> Plan:
    """Fails, with nothing sent, if a pod or a job differs in a way that cannot be applied."""
    named = (
        e.item for e in inputs if isinstance(e.item, Pod | Job | Node) and e.item.metadata.name
    )
    plan = Plan(await existing(client, map(key_of, named)))
    default_class = await _default_class(client, inputs) if plan.live else ""
    for source, item in inputs:
        if isinstance(item, Node):
            plan.nodes.append(Input(source, item))
        elif isinstance(item, Job):
            _plan_job(plan, Input(source, item), default_class)
        elif not isinstance(item, Pod):
            plan.objects.append(Input(source, item))
        elif not isinstance(live := plan.live.get(key_of(item)), Pod):
            item.ClearField("status")
            plan.new_pods.append(Input(source, item))
        elif update := update_for(Input(source, item), live, default_class):
            plan.changed_pods.append(ChangedPod(Input(source, item), live, update))
        else:
            plan.unchanged.append(Input(source, item))
    # The server checks the tree of queues as a whole, so they lead the first batch.
    plan.objects.sort(key=lambda entry: not isinstance(entry.item, Queue))
    return plan


def _plan_job(plan: Plan, entry: Input[Job], default_class: str) -> None:
    if not isinstance(live := plan.live.get(key_of(entry.item)), Job):
        entry.item.ClearField("status")
        plan.new_jobs.append(entry)
    elif update := job_update_for(entry, live, default_class):
        plan.changed_jobs.append(ChangedJob(entry, live, update))
    else:
        plan.unchanged.append(entry)


async def send_objects(client: AsyncClient, batch: list[Input[Other]], dry_run: bool) -> list[str]:
    """Each one's outcome."""
    with blaming(batch):
        response = await client.apply_objects((entry.item for entry in batch), dry_run=dry_run)
    return [_OUTCOMES[outcome] for outcome in response.outcomes]


async def send_nodes(
    client: AsyncClient, batch: list[Input[Node]], live: dict[Key, Object], dry_run: bool
) -> list[str]:
    """Each one's outcome."""
    with blaming(batch):
        response = await client.register_nodes((entry.item for entry in batch), dry_run=dry_run)
    known = [entry.item for entry in batch if key_of(entry.item) in live]
    if dry_run:
        changed = await _would_change(client, known, response.updated)
    else:
        after = await existing(client, map(key_of, known)) if response.updated else {}
        changed = {
            k for k, node in after.items() if node.metadata.revision != live[k].metadata.revision
        }
    keys = (key_of(entry.item) for entry in batch)
    return [
        "created" if key not in live else "configured" if key in changed else "unchanged"
        for key in keys
    ]


async def _would_change(client: AsyncClient, nodes: list[Node], count: int) -> set[Key]:
    """A dry run only counts the nodes that would change, so a mixed batch is halved."""
    if count <= 0 or count >= len(nodes):
        return set(map(key_of, nodes)) if count > 0 else set()
    first, second = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    in_first = (await client.register_nodes(first, dry_run=True)).updated
    changed = await _would_change(client, first, in_first)
    return changed | await _would_change(client, second, count - in_first)


async def _default_class(client: AsyncClient, inputs: list[Input[Object]]) -> str:
    """The name of the default PriorityClass once the files are applied, if there is one."""
    classes = [each async for each in client.list_objects(PriorityClass)]
    classes += (entry.item for entry in inputs if isinstance(entry.item, PriorityClass))
    is_default = {each.metadata.name: each.global_default for each in classes}
    return next(filter(is_default.get, is_default), "")
