"""ImageLocality: prefers nodes that have the pod's images, the more so the more nodes have them."""

import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Self

import numpy as np

from podyard_service.engine.framework.interface import Context, FixedScorer, Plugin, Scorer
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers

_CACHED_IMAGES = 64
_LEAST_BYTES = 23 * 2**20
_MOST_BYTES = 1000 * 2**20


class ImageLocality(Plugin):
    """Scores nodes by the size of the pod's images that they already hold."""

    name = "ImageLocality"
    by_family = True

    def scorer(self, context: Context) -> Scorer:
        spec = context.spec
        images = [each.image for each in (*spec.init_containers, *spec.containers)]
        return locality(context.cluster, images, scale=100, ceilings=len(images))


def locality(cluster: Cluster, images: Iterable[str], scale: int, ceilings: int) -> Scorer:
    """A scorer for these images. The full score, `scale`, takes `ceilings` times 1,000 MiB."""
    index = cluster.indexes.get_or_build(_ImageIndex, lambda: _ImageIndex(cluster)).current()
    found = [name for name in map(_tagged, images) if name in index.sizes]
    if not found:
        return FixedScorer(0)
    total: Numbers = np.zeros(cluster.size)
    scaled_sizes = cluster.derived.get_or_build(
        _ImageIndex, lambda: lru_cache(_CACHED_IMAGES)(index.scaled_sizes)
    )
    for name in found:
        total += scaled_sizes(name)
    most = _MOST_BYTES * ceilings
    return FixedScorer(
        scale * (total.clip(_LEAST_BYTES, most) - _LEAST_BYTES) // (most - _LEAST_BYTES)
    )


def _tagged(image: str) -> str:
    """The image's name, with the tag "latest" if it has none."""
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


class _ImageIndex:
    """The nodes that hold each image. Only nodes that have changed are read again.

    Invariants:
    - `sizes` and `_names` hold the same pairs of image and row, and neither has an empty entry.
    - After `current`, they agree with the cluster's nodes.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.sizes: dict[str, dict[int, int]] = {}  # each image's, on each row that has it
        self._names: dict[int, list[str]] = {}
        self._cluster = cluster
        self._seen = -1

    def current(self) -> Self:
        """Catch up with changes to nodes, and return the index."""
        log = self._cluster.node_log
        changed = log.since(self._seen)
        self._seen = log.count
        if changed is None:
            changed = list(range(self._cluster.size))
        for row in set(changed):
            self._reread(row)
        return self

    def scaled_sizes(self, name: str) -> Numbers:
        """The image's size on each node, times the share of all nodes that hold it."""
        sizes = self.sizes[name]
        column = np.zeros(self._cluster.size)
        share = len(sizes) / len(self._cluster.nodes)
        column[list(sizes)] = np.floor(np.array(list(sizes.values()), float) * share)
        return column

    def _reread(self, row: int) -> None:
        for name in self._names.pop(row, ()):
            del self.sizes[name][row]
            if not self.sizes[name]:
                del self.sizes[name]
        node = self._cluster.rows[row]
        if node is None:
            return
        for image in node.message.status.images:
            for name in map(sys.intern, image.names):
                if row not in (sizes := self.sizes.setdefault(name, {})):
                    sizes[row] = image.size_bytes
                    self._names.setdefault(row, []).append(name)
