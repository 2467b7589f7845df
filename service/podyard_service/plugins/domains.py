"""Topology domains: the nodes that share one value of a label."""

import numpy as np

from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.node_labels import label_column
from podyard_service.engine.state.pod_counts import CountParts
from podyard_service.engine.state.view import View


class Domains:
    """The domains of one topology key. Each has a code, which is an index into `values`."""

    def __init__(self, cluster: Cluster, key: str) -> None:
        column = label_column(cluster, key)
        self.key = key
        self.codes = column.codes  # 0 for a node that is in no domain
        self.values = column.values
        self.labelled = column.codes > 0
        self.single = int(self.labelled.sum()) == len(column.values) - 1  # no domain has two nodes

    @staticmethod
    def of(cluster: Cluster, key: str) -> "Domains":
        """The key's domains, cached until a node changes."""
        return cluster.derived.get_or_build(("domains", key), lambda: Domains(cluster, key))

    def sums(self, column: Numbers) -> Numbers:
        """The column's sum over each domain, by code. The first is over the nodes in none."""
        return np.bincount(self.codes, column, len(self.values)).astype(float, copy=False)

    def around(self, count: CountParts, view: View) -> Numbers:
        """For each node, the sum over its domain; 0 if it is in none."""
        if self.single:
            return count.take(view) * view.take(self.labelled)
        sums = self.sums(count.take())
        sums[0] = 0
        return sums[view.take(self.codes)]

    def name(self, view: View) -> str:
        """The domain of the view's one node, as key=value."""
        return f"{self.key}={list(self.values)[self.codes[view.only_row()]]}"
