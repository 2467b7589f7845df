"""The scorer, and the scores that all its shapes share."""

from dataclasses import dataclass

import numpy as np

from podyard_service.engine.framework.gpu_devices import Devices
from podyard_service.engine.framework.hooks import PicksDevice, ReadsGpuDemand
from podyard_service.engine.framework.interface import Context, Plugin, Reach, Scorer
from podyard_service.engine.model.charges import GPU, GPU_MODEL_LABEL
from podyard_service.engine.model.resources import Requested
from podyard_service.engine.state.cluster import Cluster
from podyard_service.engine.state.columns import Numbers, Rows
from podyard_service.engine.state.node_labels import label_column
from podyard_service.engine.state.view import View
from podyard_service.plugins.gpu_pack.worth import Need, Worth, stock_of

_CPU, _MEMORY = Requested("cpu"), Requested("memory")
_CACHED_CELLS = 1_000_000  # needs times nodes


class GpuPacking(Plugin, ReadsGpuDemand):
    name = "GpuPacking"

    def scorer(self, context: Context) -> Scorer:
        cluster, requests = context.cluster, context.shape.requests
        cpu, memory, whole = (requests.get(each, 0) for each in ("cpu", "memory", GPU))
        board = cluster.derived.get_or_build(_Board, lambda: _Board(cluster))
        board.follow_layout()
        return _Packing(board, Need(cpu, memory, context.family.gpu_share, whole))


@dataclass(slots=True)
class _Column:
    scores: Numbers
    devices: Rows
    version: int


class _Board:
    """Every node's score for the recent needs. It lasts until a node's description changes.

    Scoring a node takes a pass over the mix for each device. A ranking asks again for every node
    once it is far behind, and shapes that differ only in labels or models ask the same. So scores
    are kept by need, and only the nodes whose pods have changed are scored again.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._models = label_column(cluster, GPU_MODEL_LABEL)
        self._capacity = max(16, _CACHED_CELLS // max(cluster.size, 2000))
        self._columns: dict[Need, _Column] = {}
        self._layout, self._devices = cluster.rules_generation, Devices(cluster)
        self._mix = cluster.gpu_demand.mix
        self._worth = Worth(self._mix, list(self._models.values))

    def follow_layout(self) -> None:
        cluster = self.cluster
        if self._layout != cluster.rules_generation:
            self._layout, self._devices = cluster.rules_generation, Devices(cluster)
        if self._mix is not cluster.gpu_demand.mix:
            self._mix = cluster.gpu_demand.mix
            self._worth = Worth(self._mix, list(self._models.values))
            self._columns.clear()

    def column(self, need: Need) -> _Column:
        cluster = self.cluster
        column = self._columns.pop(need, None)
        changed = cluster.changed_since(column.version) if column else None
        if column is None or changed is None:
            column = _Column(*self.judge(View(None, cluster.size), need), cluster.pod_generation)
        elif changed:
            rows = np.fromiter(set(changed), np.intp)
            column.scores[rows], column.devices[rows] = self.judge(View(rows), need)
            column.version = cluster.pod_generation
        self._columns[need] = column
        if len(self._columns) > self._capacity:
            del self._columns[next(iter(self._columns))]
        return column

    def judge(self, view: View, need: Need) -> tuple[Numbers, Rows]:
        if not view.size:
            return np.zeros(0), np.zeros(0, np.intp)
        cpu, memory = (view.take(self.cluster.free(each)) for each in ("cpu", "memory"))
        if view.hypothetical:
            cpu, memory = cpu - view.added(_CPU), memory - view.added(_MEMORY)
        stock = stock_of(view.take(self._models.codes), cpu, memory, *self._devices.state(view))
        return self._worth.judge(stock, need)


class _Packing(Scorer, PicksDevice):
    reach = Reach.OWN_PODS

    def __init__(self, board: _Board, need: Need) -> None:
        self._board = board
        self._need = need

    def score(self, view: View) -> Numbers:
        if view.hypothetical:
            return self._board.judge(view, self._need)[0]
        return view.take(self._board.column(self._need).scores)

    def device(self, row: int) -> int | None:
        if row in self._board.cluster.nominees.by_row:
            return None  # the filter counts on no device being opened that need not be
        return int(self._board.column(self._need).devices[row])
