"""Priorities that are today's scores on a scale of 10, over less of the pod."""

from podyard.v1.constraints_pb2 import NodeSelectorTerm, PreferredSchedulingTerm
from podyard_service.engine.framework.interface import Context, FixedScorer, Plugin, Scorer
from podyard_service.plugins.image_locality import locality
from podyard_service.plugins.node_affinity import preference
from podyard_service.plugins.scaling import relative


class NodeAffinityPriority(Plugin):
    """NodeAffinity's score from 0 to 10. A term's matchFields do not count."""

    name = "NodeAffinityPriority"
    by_family = True

    def scorer(self, context: Context) -> Scorer:
        affinity = context.spec.affinity.node_affinity
        terms = [
            PreferredSchedulingTerm(
                weight=each.weight,
                preference=NodeSelectorTerm(match_expressions=each.preference.match_expressions),
            )
            for each in affinity.preferred_during_scheduling_ignored_during_execution
        ]
        return relative(preference(context.cluster, terms), 10) if terms else FixedScorer(0)


class ImageLocalityPriority(Plugin):
    """ImageLocality's score from 0 to 10.

    Init containers do not count, and the ceiling does not grow with the containers.
    """

    name = "ImageLocalityPriority"
    by_family = True

    def scorer(self, context: Context) -> Scorer:
        images = [each.image for each in context.spec.containers]
        return locality(context.cluster, images, scale=10, ceilings=1)
