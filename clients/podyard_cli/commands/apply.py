"""`podyard apply`."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from podyard import AsyncClient, PodyardError
from podyard.manifests import to_dict
from podyard.quantity import parse_quantity
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod
from podyard_cli.inputs import Input, read_inputs
from podyard_cli.options import Files, Namespace, Server
from podyard_cli.session import with_client
from podyard_cli.targets import Key, Object, existing, key_of, title
from podyard_cli.terminal import UsageFailure, say

# The server's limit on a batch, and half of its limit on a request.
_BATCH_OBJECTS = 10_000
_BATCH_BYTES = 16 * 2**20
_SPEC_DEFAULTS = {
    "priority": 0,
    "requeue": "Always",
    "restartPolicy": "Never",
    "terminationGracePeriodSeconds": 30,
}


def apply(filename: Files = None, namespace: Namespace = None, server: Server = None) -> None:
    """Register the nodes and submit the pods of Kubernetes manifests.

    Pods that exist unchanged are skipped. A pod cannot be changed: delete it first.
    """
    if not filename:
        raise UsageFailure("there is nothing to apply; give -f FILE, -f FOLDER or -f -")
    inputs = read_inputs(filename, namespace)
    with_client(server, lambda client: _apply(client, inputs))


async def _apply(client: AsyncClient, inputs: list[Input]) -> None:
    live = await existing(client, (key_of(e.item) for e in inputs if e.item.metadata.name))
    nodes, fresh, unchanged = [], [], []
    for entry in inputs:
        known = live.get(key_of(entry.item))
        if isinstance(entry.item, Node):
            nodes.append(entry)
        elif isinstance(known, Pod):
            _refuse_change(entry, entry.item, known)
            unchanged.append(entry)
        else:
            entry.item.ClearField("status")
            fresh.append(entry)
    for batch in _batches(nodes):
        await _register(client, batch, live)
    for entry in unchanged:
        say(f"{title(entry.item)} unchanged")
    for batch in _batches(fresh):
        with _blaming(batch):
            response = await client.submit(e.item for e in batch if isinstance(e.item, Pod))
        for ref in response.pods:
            say(f"pod/{ref.name} created")


async def _register(client: AsyncClient, batch: list[Input], before: dict[Key, Object]) -> None:
    with _blaming(batch):
        response = await client.register_nodes(e.item for e in batch if isinstance(e.item, Node))
    keys = [key_of(entry.item) for entry in batch]
    after = await existing(client, before.keys() & keys) if response.updated else {}
    for entry, key in zip(batch, keys, strict=True):
        if key not in before:
            outcome = "created"
        elif key in after and after[key].metadata.revision != before[key].metadata.revision:
            outcome = "configured"
        else:
            outcome = "unchanged"
        say(f"{title(entry.item)} {outcome}")


def _batches(inputs: list[Input]) -> Iterator[list[Input]]:
    batch: list[Input] = []
    room = _BATCH_BYTES
    for entry in inputs:
        size = entry.item.ByteSize()
        if batch and (size > room or len(batch) == _BATCH_OBJECTS):
            yield batch
            batch, room = [], _BATCH_BYTES
        batch.append(entry)
        room -= size
    if batch:
        yield batch


@contextlib.contextmanager
def _blaming(batch: list[Input]) -> Iterator[None]:
    """Turn the server's "pods[3].spec.node_name: ..." into the file's own terms."""
    try:
        yield
    except PodyardError as error:
        match = re.fullmatch(r"(?:pods|nodes)\[(\d+)\](?:\.|: | )?([\w.\[\]]*)(.*)", str(error))
        if not match:
            raise
        path = re.sub(r"_([a-z])(?![^\[]*\])", lambda letter: letter[1].upper(), match[2])
        raise batch[int(match[1])].failure(path + match[3]) from error


def _refuse_change(entry: Input, wanted: Pod, live: Pod) -> None:
    ours, theirs = _as_submitted(wanted), _as_submitted(live)
    # `get` shows where the scheduler put a pod as spec.nodeName, which is no change.
    placements = (live.status.node_name, wanted.status.node_name)
    if not live.spec.node_name and wanted.spec.node_name in placements:
        ours["spec"].pop("nodeName", None)
    if ours != theirs:
        namespace = live.metadata.namespace
        flag = "" if namespace == "default" else f" -n {namespace}"
        raise entry.failure(
            f"{_difference(ours, theirs).removeprefix('.')} differs from the pod on the server,"
            " and a pod cannot be changed; rename it, or first run"
            f" `podyard delete pod {live.metadata.name}{flag} --wait`"
        )


def _as_submitted(pod: Pod) -> dict[str, Any]:
    """What its author chose, in a form in which equal meanings are equal."""
    metadata = {"labels": dict(pod.metadata.labels), "annotations": dict(pod.metadata.annotations)}
    spec = _SPEC_DEFAULTS | to_dict(Pod(spec=pod.spec))["spec"]
    spec["overhead"] = _amounts(spec.get("overhead", {}))
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        for part in ("requests", "limits"):
            resources[part] = _amounts(resources.get(part, {}))
    return {"metadata": metadata, "spec": spec}


def _amounts(quantities: dict[str, str]) -> dict[str, int]:
    return {name: parse_quantity(name, text) for name, text in quantities.items()}


def _difference(ours: Any, theirs: Any) -> str:
    """The path to the first place where two unequal values part."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        key = next(key for key in ours | theirs if ours.get(key) != theirs.get(key))
        return f".{key}{_difference(ours.get(key), theirs.get(key))}"
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        index = next(index for index, item in enumerate(ours) if item != theirs[index])
        return f"[{index}]{_difference(ours[index], theirs[index])}"
    return ""
