"""Sends nodes and other objects, which the server compares itself, and says what became of each."""

from enum import StrEnum

from podyard import AsyncClient
from podyard._internal.kinds import ApiObject, Manifest
from podyard.v1 import object_service_pb2
from podyard.v1.node_pb2 import Node
from podyard_cli.applying.batches import locating_errors
from podyard_cli.applying.inputs import Input
from podyard_cli.targets import Key, existing, key_of


class Outcome(StrEnum):
    """What applying an object did, in kubectl's words."""

    CREATED = "created"
    CONFIGURED = "configured"
    UNCHANGED = "unchanged"


_OUTCOMES = {
    object_service_pb2.APPLY_OUTCOME_CREATED: Outcome.CREATED,
    object_service_pb2.APPLY_OUTCOME_UPDATED: Outcome.CONFIGURED,
    object_service_pb2.APPLY_OUTCOME_UNCHANGED: Outcome.UNCHANGED,
}


async def send_objects(
    client: AsyncClient, batch: list[Input[ApiObject]], dry_run: bool
) -> list[Outcome]:
    """Apply a batch of objects, and return the outcome of each."""
    with locating_errors(batch):
        response = await client.apply_objects((entry.item for entry in batch), dry_run=dry_run)
    return [_OUTCOMES[outcome] for outcome in response.outcomes]


async def send_nodes(
    client: AsyncClient, batch: list[Input[Node]], live: dict[Key, Manifest], dry_run: bool
) -> list[Outcome]:
    """Register a batch of nodes, and return the outcome of each."""
    with locating_errors(batch):
        response = await client.register_nodes((entry.item for entry in batch), dry_run=dry_run)
    known = [entry.item for entry in batch if key_of(entry.item) in live]
    if dry_run:
        changed = await _would_change(client, known, response.updated)
    else:
        after = await existing(client, map(key_of, known)) if response.updated else {}
        changed = {
            k for k, node in after.items() if node.metadata.revision != live[k].metadata.revision
        }
    outcomes = []
    for entry in batch:
        key = key_of(entry.item)
        if key not in live:
            outcomes.append(Outcome.CREATED)
        elif key in changed:
            outcomes.append(Outcome.CONFIGURED)
        else:
            outcomes.append(Outcome.UNCHANGED)
    return outcomes


async def _would_change(client: AsyncClient, nodes: list[Node], count: int) -> set[Key]:
    """The keys of the nodes that registering would change, given that `count` of them would.

    A dry run only counts the nodes that would change, so a mixed batch is halved.
    """
    if count <= 0:
        return set()
    if count >= len(nodes):
        return set(map(key_of, nodes))
    first, second = nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]
    in_first = (await client.register_nodes(first, dry_run=True)).updated
    changed = await _would_change(client, first, in_first)
    return changed | await _would_change(client, second, count - in_first)
