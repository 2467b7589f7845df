"""EqualPriority: old Policy files list it, and it changes no decision."""

from podyard_service.engine.framework.interface import Context, FixedScorer, Plugin, Scorer


class EqualPriority(Plugin):
    """Gives every node a score of 1."""

    name = "EqualPriority"
    by_family = True

    def scorer(self, context: Context) -> Scorer:
        return FixedScorer(1)
