"""ImageLocality: prefers nodes that have the pod's images, the more so the more nodes have them."""

from collections.abc import Iterable

import numpy as np

from podyard_service.engine.cluster import Cluster
from podyard_service.engine.columns import Numbers
from podyard_service.engine.framework import Context, FixedScorer, Plugin, Scorer

_LEAST_BYTES = 23 * 2**20
_MOST_BYTES = 1000 * 2**20


class ImageLocality(Plugin):
    name = "ImageLocality"
    by_family = True

    def scorer(self, context: Context) -> Scorer:
        spec = context.spec
        images = [each.image for each in (*spec.init_containers, *spec.containers)]
        return locality(context.cluster, images, scale=100, ceilings=len(images))


def locality(cluster: Cluster, images: Iterable[str], scale: int, ceilings: int) -> Scorer:
    """The full score takes `ceilings` times 1,000 MiB."""
    index = cluster.derived("images", lambda: _index(cluster))
    found = [index[name] for name in map(_tagged, images) if name in index]
    if not found:
        return FixedScorer(0)
    total: Numbers = np.zeros(cluster.size)
    for sizes in found:
        share = len(sizes) / len(cluster.nodes)
        total[list(sizes)] += np.floor(np.array(list(sizes.values()), float) * share)
    most = _MOST_BYTES * ceilings
    return FixedScorer(
        scale * (total.clip(_LEAST_BYTES, most) - _LEAST_BYTES) // (most - _LEAST_BYTES)
    )


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _index(cluster: Cluster) -> dict[str, dict[int, int]]:
    """Each image's size on each row that has it."""
    index: dict[str, dict[int, int]] = {}
    for node in cluster.nodes.values():
        for image in node.message.status.images:
            for name in image.names:
                index.setdefault(name, {}).setdefault(node.row, image.size_bytes)
    return index
