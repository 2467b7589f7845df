"""The objects that -f names."""

from typing import NamedTuple

from podyard.manifests import ManifestError
from podyard.manifests._reader import read_with_sources
from podyard.v1.pod_pb2 import Pod
from podyard_cli.targets import Key, Object, key_of, title
from podyard_cli.terminal import Failure, note


class Input(NamedTuple):
    source: str
    item: Object

    def failure(self, problem: str) -> Failure:
        return Failure(f"{self.source}: {title(self.item)}: {problem}")


def read_inputs(paths: list[str], namespace: str | None) -> list[Input]:
    """Every file, read to its end. Each pod has its namespace, and no name comes twice."""
    try:
        inputs = [
            Input(source, item)
            for path in dict.fromkeys(paths)
            for source, item in read_with_sources(path, lambda text: note(f"warning: {text}"))
        ]
    except ManifestError as error:
        raise Failure(str(error)) from error
    if not inputs:
        place = ", ".join("standard input" if path == "-" else path for path in paths)
        raise Failure(f"found no Pod or Node in {place}; give manifests of these kinds")
    seen: dict[Key, Input] = {}
    for entry in inputs:
        metadata = entry.item.metadata
        if isinstance(entry.item, Pod):
            metadata.namespace = metadata.namespace or namespace or "default"
            if namespace and metadata.namespace != namespace:
                raise entry.failure(
                    f"its namespace is {metadata.namespace}, not {namespace}; leave -n out"
                )
        if metadata.name and (first := seen.setdefault(key_of(entry.item), entry)) is not entry:
            raise entry.failure(f"the name is also used in {first.source}; rename one of the two")
    return inputs
