"""Manifests in batches that the server takes, and the server's errors in the files' terms."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from podyard import PodyardError
from podyard._internal.limits import MAX_OBJECT_BYTES, MAX_REQUEST_BYTES, size_text
from podyard_cli.applying.inputs import Input, ItemT

# The server's limit on a batch, and half of its limit on a request.
_BATCH_OBJECTS = 10_000
_BATCH_BYTES = MAX_REQUEST_BYTES // 2
_ITEM_ERROR = re.compile(
    r"(?:pods|jobs|nodes|objects)\[(\d+)\](?:\.|: | )?([\w.\[\]]*)(.*)", re.DOTALL
)


def check_sizes(inputs: Sequence[Input[ItemT]]) -> None:
    """Fail for an object that no batch has room for.

    The server judges smaller ones, since it does not count what it clears, such as a pod's status.
    """
    for entry in inputs:
        if (size := entry.item.ByteSize()) > _BATCH_BYTES:
            raise entry.failure(
                f"it has {size_text(size)}, and the limits are {size_text(MAX_OBJECT_BYTES)} for "
                f"an object and {size_text(MAX_REQUEST_BYTES)} for a request; keep large data in "
                "files that the pod reads"
            )


def batches(inputs: Sequence[Input[ItemT]]) -> Iterator[list[Input[ItemT]]]:
    """Split the inputs, in order, into batches within the server's limits."""
    batch: list[Input[ItemT]] = []
    room = _BATCH_BYTES
    for entry in inputs:
        size = entry.item.ByteSize()
        if batch and (size > room or len(batch) == _BATCH_OBJECTS):
            yield batch
            batch = []
            room = _BATCH_BYTES
        batch.append(entry)
        room -= size
    if batch:
        yield batch


@contextlib.contextmanager
def locating_errors(batch: Sequence[Input[ItemT]]) -> Iterator[None]:
    """Turn the server's "pods[3].spec.node_name: ..." into "a.yaml: pod/a: spec.nodeName: ..."."""
    try:
        yield
    except PodyardError as error:
        match = _ITEM_ERROR.fullmatch(str(error))
        if not match:
            raise
        path = match[2]
        if match[0].startswith("objects"):
            path = path.partition(".")[2]  # The first step is the wrapper's.
        problem = camel_case(path) + match[3]
        raise batch[int(match[1])].failure(problem.removeprefix(": ")) from error


def camel_case(path: str) -> str:
    """A proto's field path as a manifest spells it. Map keys in brackets stay as they are."""
    return re.sub(r"_([a-z])(?![^\[]*\])", lambda letter: letter[1].upper(), path)
