"""ServiceAntiAffinityPriority: spreads a Service's pods over the values of one node label."""

import numpy as np

from podyard_service.engine.framework.interface import Context, FixedScorer, Plugin, Reach, Scorer
from podyard_service.engine.model.selectors import Selector
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.counts import Selected
from podyard_service.engine.state.view import View
from podyard_service.plugins.default_selector import services_of
from podyard_service.plugins.domains import Domains


class ServiceAntiAffinityPriority(Plugin):
    """Prefers the values of `label` with the fewest pods of the pod's first Service."""

    name = "ServiceAntiAffinityPriority"
    by_family = True

    def __init__(self, label: str) -> None:
        self._label = label

    def scorer(self, context: Context) -> Scorer:
        domains = Domains.of(context.cluster, self._label)
        services = services_of(context)
        if not services:
            return FixedScorer(np.where(domains.labelled, 10.0, 0.0))
        members = Selected(context.family.namespace, Selector.exactly(services[0].spec.selector))
        return _Apart(context.cluster.pod_counts.column(members), domains)


class _Apart(Scorer):
    """Scores by the share of the Service's pods that are outside the node's domain."""

    reach = Reach.CLUSTER

    def __init__(self, column: Numbers, domains: Domains) -> None:
        self._column = column
        self._domains = domains

    def score(self, view: View) -> Numbers:
        counts = view.take(self._column)
        codes = view.take(self._domains.codes)
        total = counts.sum()
        near = np.bincount(codes, counts)[codes]
        scores: Numbers = np.floor(10 * ((total - near) / total)) if total else view.filled(10)
        return scores * (codes > 0)
