"""GpuPacking: prefer the node and the device where the pod spoils the least GPU for later pods."""

import numpy as np

from podyard_service.engine.cluster import Cluster
from podyard_service.engine.columns import Numbers, Rows
from podyard_service.engine.devices import MODEL_LABEL, WHOLE, Devices
from podyard_service.engine.framework import Context, Plugin, Reach, Scorer
from podyard_service.engine.node_labels import label_column
from podyard_service.engine.requests import Measure
from podyard_service.engine.shares import GPU
from podyard_service.engine.view import OneNode, View

_CPU, _MEMORY = Measure("cpu"), Measure("memory")


class GpuPacking(Plugin):
    name = "GpuPacking"
    learns = True

    def scorer(self, context: Context) -> Scorer | None:
        cluster = context.cluster
        mix = cluster.workload.mix
        if not mix:
            return None
        return _Packing(context, cluster.derived((_Worth, mix), lambda: _Worth(cluster)))


class _Worth:
    def __init__(self, cluster: Cluster) -> None:
        mix = cluster.workload.mix
        self.cpu = np.array([max(k.cpu, 1) for k in mix], float)
        self.memory = np.array([max(k.memory, 1) for k in mix], float)
        self.size = np.array([k.share or k.whole * WHOLE for k in mix], float)
        free = np.arange(WHOLE + 1.0)[:, None]
        self.slots = np.floor(free / self.size)
        self.usable = free * (self.slots > 0)
        self.whole = np.array([k.whole or 1 for k in mix], float)
        self.each = np.maximum(self.slots[WHOLE], 1)
        self.slots[WHOLE] = self.usable[WHOLE] = 0
        models = label_column(cluster, MODEL_LABEL)
        self.codes = models.codes
        self.weights = np.zeros((len(models.values), len(mix)))
        for model, code in models.values.items():
            self.weights[code] = [k.weight * (not k.models or model in k.models) for k in mix]
        self.total = sum(k.weight for k in mix)

    def of(self, rows: Rows, cpu: Numbers, memory: Numbers, left: Rows, whole: Numbers) -> Numbers:
        room = np.floor(np.minimum(cpu[:, None] / self.cpu, memory[:, None] / self.memory))
        sets = np.floor(whole[:, None] / self.whole)
        slots = self.slots[left].sum(axis=0) + sets * self.each
        usable = self.usable[left].sum(axis=0) + (sets > 0) * whole[:, None] * WHOLE
        worth = usable * (room > 0) + np.minimum(room, slots) * self.size
        result: Numbers = (worth * self.weights[self.codes[rows]]).sum(axis=1)
        return result


class _Packing(Scorer):
    reach = Reach.OWN_PODS

    def __init__(self, context: Context, worth: _Worth) -> None:
        self._cluster, self._worth = context.cluster, worth
        self._devices = Devices(context.cluster)
        self._shape = context.shape
        self._share, self._whole = context.family.gpu_share, context.shape.requests.get(GPU, 0)

    def score(self, view: View) -> Numbers:
        loss = self._losses(view).min(axis=0) / (2 * self._worth.total)
        loss = np.minimum(loss - self._share - self._whole * WHOLE, 1e9)
        scores: Numbers = np.rint(50 - 50 * loss / (np.abs(loss) + 200))
        return scores

    def device(self, row: int) -> int | None:
        return int(self._losses(OneNode(row)).argmin()) - 1

    def _losses(self, view: View) -> Numbers:
        rows = view.take(np.arange(self._cluster.size))
        cpu, memory = (
            np.maximum(view.take(self._cluster.free(m.resource)) - view.added(m), 0)
            for m in (_CPU, _MEMORY)
        )
        used, whole = self._devices.state(view)
        left = np.where(used > 0, np.maximum(WHOLE - used, 0), 0).astype(np.intp)
        left = np.vstack([np.zeros(view.size, np.intp), left])
        before = self._worth.of(rows, cpu, memory, left, np.maximum(whole, 0))
        cpu, memory = cpu - _CPU(self._shape), memory - _MEMORY(self._shape)
        options = left >= (self._share or WHOLE)
        options[0] = whole >= (1 if self._share else self._whole)
        device, at = (options & (cpu >= 0) & (memory >= 0)).nonzero()
        after, fresh = left[:, at], (device == 0) * bool(self._share)
        after[device, np.arange(len(at))] += fresh * WHOLE - self._share
        rest = whole[at] - self._whole - fresh
        losses = np.full(left.shape, np.inf)
        losses[device, at] = before[at] - self._worth.of(rows[at], cpu[at], memory[at], after, rest)
        return losses
