"""Node labels as columns, so that a selector is a few vector operations."""

from collections.abc import Iterable

import numpy as np

from podyard.v1 import constraints_pb2
from podyard_service.engine.model.selectors import Requirement, Selector
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Mask
from podyard_service.engine.state.node_classes import NodeClasses


def label_column(cluster: Cluster, key: str) -> NodeClasses[str | None]:
    """The nodes' current classes by one label's value. A node without the label has code 0."""

    def build() -> NodeClasses[str | None]:
        classes = NodeClasses(cluster, lambda node: node.labels.get(key), None)
        # A pod may name a thousand keys, but only operators choose those that nodes have.
        return classes if key in _label_keys(cluster) else classes.all_blank()

    return cluster.indexes.get_or_build(("label", key), build).current()


def _label_keys(cluster: Cluster) -> set[str]:
    return cluster.derived.get_or_build(
        "label keys", lambda: {key for node in cluster.nodes.values() for key in node.labels}
    )


def nodes_matching(cluster: Cluster, selector: Selector) -> Mask:
    """The nodes whose labels match a selector. Do not change the result."""
    mask = cluster.present
    for requirement in selector:
        mask = mask & _nodes_meeting(cluster, requirement)
    return mask


def nodes_named(cluster: Cluster, names: Iterable[str]) -> Mask:
    mask = np.zeros(cluster.size, bool)
    mask[[node.row for name in names if (node := cluster.nodes.get(name))]] = True
    return mask


def nodes_of_term(cluster: Cluster, term: constraints_pb2.NodeSelectorTerm) -> Mask:
    """The nodes that meet all of a node selector term. An empty term matches none."""
    if not term.match_expressions and not term.match_fields:
        return np.zeros(cluster.size, bool)
    mask = nodes_matching(cluster, Selector.stated(term.match_expressions))
    for field in term.match_fields:
        named = nodes_named(cluster, field.values)
        mask = mask & (named if field.operator == "In" else ~named)
    return mask


def nodes_selected(cluster: Cluster, selector: constraints_pb2.NodeSelector) -> Mask:
    """The nodes that meet any of a node selector's terms."""
    mask = np.zeros(cluster.size, bool)
    for term in selector.node_selector_terms:
        mask |= nodes_of_term(cluster, term)
    return mask


def _nodes_meeting(cluster: Cluster, requirement: Requirement) -> Mask:
    column = label_column(cluster, requirement.key)
    if requirement.operator in ("Gt", "Lt"):
        return cluster.derived.get_or_build(requirement, lambda: column.where(requirement.accepts))
    # Values that the requirement does not name all fare alike, and so need no look of their own.
    accepted = np.full(len(column.values), requirement.operator in ("NotIn", "Exists"))
    for value in (None, *requirement.values):
        if value in column.values:
            accepted[column.values[value]] = requirement.accepts(value)
    return accepted[column.codes]
