"""Scores that are relative to the best of the feasible nodes."""

import numpy as np

from podyard_service.engine.framework.interface import FixedScorer, Reach, Scorer
from podyard_service.engine.state.columns import Numbers
from podyard_service.engine.state.view import View


def relative(raw: Numbers, scale: int, reverse: bool = False) -> Scorer:
    """A scorer that scales `raw` so that the best feasible node gets `scale`.

    The score is `scale * raw // max`, or 0 if the maximum is 0. With `reverse`, that is taken from
    `scale`.
    """
    if raw.any():
        return _Relative(raw, scale, reverse)
    return FixedScorer(scale if reverse else 0)


class _Relative(Scorer):
    """Scales a fixed column by its maximum over the feasible nodes."""

    reach = Reach.CLUSTER

    def __init__(self, raw: Numbers, scale: int, reverse: bool) -> None:
        self._raw = raw
        self._scale = scale
        self._reverse = reverse

    def score(self, view: View) -> Numbers:
        raw = view.take(self._raw)
        scores: Numbers = np.floor(raw * self._scale / max(raw.max(), 1))
        return self._scale - scores if self._reverse else scores
