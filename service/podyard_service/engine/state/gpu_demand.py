"""What the pods submitted so far have asked for along with GPUs, for plugins that look ahead."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from heapq import nlargest
from math import log2
from typing import NamedTuple

from podyard_service.engine.model.charges import GPU
from podyard_service.engine.model.resources import PodResources
from podyard_service.engine.model.shape import Family

MAX_CLASSES = 32  # in the mix
MAX_TALLIES = 2048  # classes that are counted, of which the commonest make the mix
WINDOW = 20_000  # pods; beyond so many, the earlier ones fade

_STEPS = 2  # amounts fall into classes, so many to each doubling
_DRIFT = 0.2  # the fraction of the pods that the mix must be wrong about before it is renewed
_WEIGHT_SCALE = 10_000


class GpuPodClass(NamedTuple):
    """Pods with the same need of GPUs and much the same CPU and memory, which are averaged."""

    share: int  # thousandths of one GPU
    whole: int  # GPUs
    models: frozenset[str]
    cpu: int
    memory: int
    weight: int  # about how many of 10,000 pods are such


class _GpuNeed(NamedTuple):
    """What a pod asks of GPUs."""

    share: int
    whole: int
    models: frozenset[str]


@dataclass(slots=True)
class _Tally:
    """The running count and means of one class of pods."""

    gpus: _GpuNeed
    pods: float = 0
    cpu: float = 0  # the mean
    memory: float = 0  # the mean

    def as_class(self, weight: int) -> GpuPodClass:
        return GpuPodClass(
            share=self.gpus.share,
            whole=self.gpus.whole,
            models=self.gpus.models,
            cpu=round(self.cpu),
            memory=round(self.memory),
            weight=weight,
        )


class GpuDemandMix:
    """The commonest classes of GPU pods among those submitted lately, with their weights.

    A new mix drops every ranking, so it is renewed only when the pods have drifted away from it.

    Invariants:
    - `mix` changes only together with the cluster's `rules_generation`, so rankings stay exact.
    - `mix` has at most MAX_CLASSES classes, and at most MAX_TALLIES are counted.
    """

    def __init__(self, invalidate_rules: Callable[[], None]) -> None:
        self.profiles: frozenset[str] = frozenset()  # those whose pods count
        self.mix: tuple[GpuPodClass, ...] = ()  # the commonest first
        self._invalidate_rules = invalidate_rules
        self._tallies: dict[Hashable, _Tally] = {}
        self._fractions: Mapping[Hashable, float] = {}  # of each class, when the mix was made
        self._until_review = 0.0  # pods

    def note(self, family: Family, resources: PodResources, pods: int = 1) -> None:
        """Count newly submitted pods. This may invalidate all rules, so none may be in use."""
        if family.profile not in self.profiles or pods <= 0:
            return
        requests = resources.requests
        whole = requests.get(GPU, 0)
        if not (family.gpu_share or whole):
            return
        gpus = _GpuNeed(share=family.gpu_share, whole=whole, models=family.gpu_models)
        cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
        key = gpus, int(_STEPS * log2(cpu + 1)), int(_STEPS * log2(memory + 1))
        tally = self._tallies.get(key)
        if tally is None:
            if len(self._tallies) >= MAX_TALLIES:
                self._tallies = dict(self._commonest(MAX_TALLIES // 2))
            tally = self._tallies[key] = _Tally(gpus)
        tally.pods += pods
        tally.cpu += (cpu - tally.cpu) * pods / tally.pods
        tally.memory += (memory - tally.memory) * pods / tally.pods
        self._until_review -= pods
        if self._until_review <= 0:
            self._review()

    def _review(self) -> None:
        """Renew the mix if the pods have drifted away from it, and let earlier pods fade."""
        total = sum(tally.pods for tally in self._tallies.values())
        fractions = {key: tally.pods / total for key, tally in self._tallies.items()}
        drift = sum(max(now - self._fractions.get(key, 0), 0) for key, now in fractions.items())
        if drift > _DRIFT:
            self._fractions = fractions
            self.mix = tuple(
                tally.as_class(weight)
                for key, tally in self._commonest(MAX_CLASSES)
                if (weight := round(fractions[key] * _WEIGHT_SCALE))
            )
            self._invalidate_rules()
        if total > WINDOW:
            for tally in self._tallies.values():
                tally.pods *= WINDOW / total
        self._until_review = min(total, WINDOW / 4) / 2

    def _commonest(self, most: int) -> list[tuple[Hashable, _Tally]]:
        return nlargest(most, self._tallies.items(), key=lambda each: each[1].pods)
