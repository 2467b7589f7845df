"""The lines that descriptions and explanations are made of."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from podyard.v1.meta_pb2 import ObjectMeta
from podyard.v1.pod_pb2 import Container
from podyard_cli.showing import summaries
from podyard_cli.showing.tables import NONE, aligned

_VALUE_COLUMN = 17


def field(name: str, value: str) -> Iterator[str]:
    """The line "Name: value", or nothing if the value is empty."""
    return listing(name, [value] if value else [])


def listing(name: str, values: Iterable[str]) -> Iterator[str]:
    """One line for each value, with the name on the first."""
    for index, value in enumerate(values):
        yield ("" if index else f"{name}: ").ljust(_VALUE_COLUMN) + value


def mapping(name: str, pairs: Mapping[str, str]) -> Iterator[str]:
    return listing(name, (f"{key}={pairs[key]}" for key in sorted(pairs)))


def table(name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterable[str]:
    """An indented table under its name, or the name and "<none>" if there is no row."""
    if not rows:
        return field(name, NONE)
    return [f"{name}:", *(f"  {line}" for line in aligned([header, *rows]))]


def container_lines(role: str, container: Container) -> Iterator[str]:
    yield f"{role} {container.name}".rstrip() + ":"
    yield from field("  Image", container.image)
    yield from field("  Command", shlex.join([*container.command, *container.args]))
    yield from field("  Folder", container.working_dir)
    yield from field("  Requests", summaries.joined(container.resources.requests))
    yield from field("  Limits", summaries.joined(container.resources.limits))
    mounts = container.volume_mounts
    yield from listing(
        "  Mounts", (f"{m.mount_path} from {m.name}{' (ro)' * m.read_only}" for m in mounts)
    )
    secrets = [each.secret_ref.name for each in container.env_from]
    secrets += [each.value_from.secret_key_ref.name for each in container.env]
    yield from field("  Secrets", ", ".join(sorted(set(secrets) - {""})))
    if container.env:
        # Values are often secrets, and descriptions get pasted into chats.
        yield from field("  Variables", f"{len(container.env)} (`get -o yaml` shows them)")


def metadata_lines(metadata: ObjectMeta) -> Iterator[str]:
    created = metadata.creation_timestamp
    yield from field("Name", metadata.name)
    yield from field("Namespace", metadata.namespace)
    yield from field("Owner", metadata.owner)
    yield from field("Account", metadata.account)
    yield from field("Created", f"{time_text(created)} ({summaries.age(created)} ago)")
    yield from mapping("Labels", metadata.labels)
    yield from mapping("Annotations", metadata.annotations)


def time_text(stamp: Timestamp) -> str:
    """A time in UTC to the second, or "" if it is not set."""
    return Timestamp(seconds=stamp.seconds).ToJsonString() if stamp.seconds else ""
