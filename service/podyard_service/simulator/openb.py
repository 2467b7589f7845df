"""Nodes and pods in the CSV form of Alibaba's openb trace."""

from pathlib import Path
from typing import NamedTuple

import podyard
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod
from podyard_service.admission.nodes import admit_node
from podyard_service.engine.errors import Invalid
from podyard_service.engine.model.charges import GPU, GPU_MODEL_LABEL, WHOLE_GPU
from podyard_service.simulator.csv_files import Row, read_rows

_POD_COLUMNS = ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_PODS_PER_NODE = 100_000  # the format has no such limit


class Size(NamedTuple):
    """What a pod of the trace asks for."""

    cpu_milli: int
    memory_mib: int
    gpu_milli: int  # over all its devices
    models: tuple[str, ...]

    def message(self) -> Pod:
        whole, share = divmod(self.gpu_milli, WHOLE_GPU)
        pod = podyard.pod(
            cpu=f"{self.cpu_milli}m",
            memory=f"{self.memory_mib}Mi",
            resources={GPU: whole} if whole else None,
            grace_period=0,
        )
        if share or self.models:
            pod.spec.gpu.share_milli = share
            pod.spec.gpu.models.extend(self.models)
        return pod


class TracePod(NamedTuple):
    """A pod of the trace: its row in the file, and its size."""

    row: Row
    size: Size


def read_nodes(path: Path) -> list[Node]:
    nodes: dict[str, Node] = {}
    for row in read_rows(path, ("sn", "cpu_milli", "memory_mib", "gpu")):
        gpus = row.whole("gpu")
        model = row.text("model")
        name = row.cells.get("sn", "").lower()
        node = podyard.node(
            name,
            cpu=f"{row.whole('cpu_milli')}m",
            memory=f"{row.whole('memory_mib')}Mi",
            pods=_PODS_PER_NODE,
            resources={GPU: gpus} if gpus else None,
            labels={GPU_MODEL_LABEL: model} if model else None,
        )
        if name in ("total", "totals", "sum"):
            raise row.error("it looks like a row of totals, and not a node; remove it")
        try:
            admit_node(node)
        except Invalid as error:
            raise row.error(str(error)) from None
        if nodes.setdefault(name, node) is not node:
            raise row.error(f"the node {name} is there twice")
    return list(nodes.values())


def read_pods(path: Path, timed: bool = False) -> list[TracePod]:
    times = ("creation_time", "deletion_time") if timed else ()
    return [TracePod(row, _size(row)) for row in read_rows(path, _POD_COLUMNS + times)]


def _size(row: Row) -> Size:
    count = row.whole("num_gpu")
    each = row.whole("gpu_milli") if count or row.text("gpu_milli") else 0
    if count and not 0 < each <= WHOLE_GPU:
        raise row.error(f"gpu_milli is {each}; write the thousandths of each GPU, from 1 to 1000")
    if count > 1 and each < WHOLE_GPU:
        raise row.error(f"it asks for shares of {count} GPUs; a share is of one GPU")
    if each and not count:
        raise row.error(f"gpu_milli is {each}, but num_gpu is 0")
    models = {model.strip() for model in row.text("gpu_spec").split("|")} - {""}
    return Size(
        row.whole("cpu_milli"), row.whole("memory_mib"), count * each, tuple(sorted(models))
    )
