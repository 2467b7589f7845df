"""Arithmetic on how many alike pods fit on each node, by resources alone."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from podyard_service.engine.state.columns import Mask, Numbers, Rows


def pods_that_fit(
    needs: Mapping[str, int], free: Callable[[str], Numbers], most: Numbers
) -> Numbers:
    """How many pods with these needs fit in what is `free`, up to `most`."""
    for resource, amount in needs.items():
        most = np.minimum(most, free(resource) / amount)
    whole: Numbers = np.maximum(np.floor(most), 0)
    return whole


class Slack(NamedTuple):
    """The nodes on which some pods must go, and how many more than are wanted would fit there."""

    nodes: Mask
    pods: float


def slack_of(fitting: Numbers, wanted: int, domains: Rows | None) -> Slack | None:
    """The slack of pods that must share a domain, if they have one. None if several would do."""
    nodes = fitting > 0
    if domains is not None:
        totals = np.bincount(domains, fitting)
        totals[0] = 0  # the nodes that are in no domain
        if np.count_nonzero(totals >= wanted) > 1:
            return None
        nodes &= domains == totals.argmax()
    return Slack(nodes, max(float(fitting @ nodes) - wanted, 0))
