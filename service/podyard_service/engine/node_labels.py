"""Node labels as columns, so that a selector is a few vector operations."""

from typing import NamedTuple

import numpy as np

from podyard_service.engine.cluster import Cluster, Mask, Rows
from podyard_service.engine.selectors import Requirement, Selector


class LabelColumn(NamedTuple):
    codes: Rows  # by row: 0 for a node without the label, else the code of its value
    values: dict[str | None, int]  # value to code, in order of code


def label_column(cluster: Cluster, key: str) -> LabelColumn:
    def build() -> LabelColumn:
        values: dict[str | None, int] = {None: 0}
        found = (node.labels.get(key) if node else None for node in cluster.rows)
        codes = [values.setdefault(value, len(values)) for value in found]
        return LabelColumn(np.array(codes, np.intp), values)

    return cluster.derived(("label", key), build)


def nodes_matching(cluster: Cluster, selector: Selector) -> Mask:
    mask = cluster.present
    for requirement in selector:
        mask = mask & _nodes_meeting(cluster, requirement)
    return mask


def _nodes_meeting(cluster: Cluster, requirement: Requirement) -> Mask:
    codes, values = label_column(cluster, requirement.key)
    # Values that the requirement does not name all fare alike, and so need no look of their own.
    accepted = np.full(len(values), requirement.operator in ("NotIn", "Exists"))
    for value in (None, *requirement.values):
        if value in values:
            accepted[values[value]] = requirement.accepts(value)
    return accepted[codes]
