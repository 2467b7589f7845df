"""What each process uses of the GPUs, from NVIDIA's management library."""

import contextlib
import logging
import time
from collections import Counter, defaultdict
from statistics import mean
from typing import Any, NamedTuple

log = logging.getLogger("podyard.agent")


class GpuUse(NamedTuple):
    """Amounts by process id."""

    busy: defaultdict[int, float]  # in whole GPUs, since the reading before
    memory_bytes: Counter[int]


class GpuReader:
    """Reads NVML, which it loads when first asked."""

    def __init__(self) -> None:
        self._nvml: Any = None
        self._was_tried = False
        self._read_at = time.time()

    def read(self) -> GpuUse | None:
        """The present use, or None where there is no NVML. Blocks."""
        if not self._was_tried:
            self._was_tried = True
            self._nvml = _load()
        if not (nvml := self._nvml):
            return None
        use = GpuUse(defaultdict(float), Counter())
        since, self._read_at = self._read_at, time.time()
        with contextlib.suppress(nvml.NVMLError):
            for index in range(nvml.nvmlDeviceGetCount()):
                # A device may be lost, or have no samples, as when it is idle or divided by MIG.
                with contextlib.suppress(nvml.NVMLError):
                    self._add(use, nvml.nvmlDeviceGetHandleByIndex(index), since)
        return use

    def _add(self, use: GpuUse, device: Any, since: float) -> None:
        for process in self._nvml.nvmlDeviceGetComputeRunningProcesses(device):
            use.memory_bytes[process.pid] += process.usedGpuMemory or 0
        percents = defaultdict(list)
        for sample in self._nvml.nvmlDeviceGetProcessUtilization(device, int(since * 1e6)):
            percents[sample.pid].append(sample.smUtil)
        for pid, each in percents.items():
            use.busy[pid] += mean(each) / 100


def _load() -> Any:
    import pynvml  # Most nodes never need it.

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        log.warning("the use of GPUs is not measured: %s", error)
        return None
    return pynvml
