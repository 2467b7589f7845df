"""What the pods submitted so far have asked for along with GPUs, for plugins that plan ahead."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from heapq import nlargest
from math import log2
from typing import NamedTuple

from podyard_service.engine.model.charges import GPU
from podyard_service.engine.model.resources import PodResources
from podyard_service.engine.model.shape import Family

MAX_CLASSES = 32  # in the mix
MAX_TALLIES = 2048
WINDOW = 20_000  # pods; beyond so many, the earlier ones fade

_STEPS = 2  # amounts fall into classes, so many to each doubling
_DRIFT = 0.2  # the part of the pods that the mix must be wrong about before it is renewed
_PARTS = 10_000


class GpuPodClass(NamedTuple):
    """Pods with the same need of GPUs and much the same of the rest, of which it holds the mean."""

    share: int
    whole: int
    models: frozenset[str]
    cpu: int
    memory: int
    weight: int  # about how many of 10,000 pods are such


@dataclass(slots=True)
class _Tally:
    gpus: tuple[int, int, frozenset[str]]
    pods: float = 0
    cpu: float = 0  # the mean
    memory: float = 0


class GpuDemandMix:
    """`mix` changes only together with the cluster's layout, so rankings stay exact.

    That drops every ranking, so the mix is renewed only when the pods have drifted away from it.
    """

    def __init__(self, invalidate_rules: Callable[[], None]) -> None:
        self.profiles: frozenset[str] = frozenset()  # those whose pods count
        self.mix: tuple[GpuPodClass, ...] = ()  # the commonest first
        self._invalidate_rules = invalidate_rules
        self._tallies: dict[Hashable, _Tally] = {}
        self._parts: Mapping[Hashable, float] = {}  # of each tally, when the mix was made
        self._due = 0.0  # pods until the next review

    def note(self, family: Family, resources: PodResources, pods: int = 1) -> None:
        """Call this only while no plan is in use."""
        if family.profile not in self.profiles or pods <= 0:
            return
        requests = resources.requests
        gpus = family.gpu_share, requests.get(GPU, 0), family.gpu_models
        if not (gpus[0] or gpus[1]):
            return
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
        self._due -= pods
        if self._due <= 0:
            self._review()

    def _review(self) -> None:
        total = sum(tally.pods for tally in self._tallies.values())
        parts = {key: tally.pods / total for key, tally in self._tallies.items()}
        if sum(max(part - self._parts.get(key, 0), 0) for key, part in parts.items()) > _DRIFT:
            self._parts = parts
            self.mix = tuple(
                GpuPodClass(*tally.gpus, round(tally.cpu), round(tally.memory), weight)
                for key, tally in self._commonest(MAX_CLASSES)
                if (weight := round(parts[key] * _PARTS))
            )
            self._invalidate_rules()
        if total > WINDOW:
            for tally in self._tallies.values():
                tally.pods *= WINDOW / total
        self._due = min(total, WINDOW / 4) / 2

    def _commonest(self, most: int) -> list[tuple[Hashable, _Tally]]:
        return nlargest(most, self._tallies.items(), key=lambda each: each[1].pods)
