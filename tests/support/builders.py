"""Messages that fit on one line. Keywords that are not listed go to the spec."""

from podyard.v1 import agent_service_pb2, node_pb2, pod_pb2

GPU = "nvidia.com/gpu"


def _quantities(cpu, memory, gpu, resources):
    given = {"cpu": cpu, "memory": memory, GPU: gpu} | (resources or {})
    return {name: str(value) for name, value in given.items() if value is not None}


def node(name, cpu=4, memory="16Gi", gpu=None, pods=None, labels=None, resources=None):
    capacity = _quantities(cpu, memory, gpu, {"pods": pods} | (resources or {}))
    return node_pb2.Node(metadata={"name": name, "labels": labels}, status={"capacity": capacity})


def container(name="main", cpu=None, memory=None, gpu=None, resources=None, **fields):
    requests = _quantities(cpu, memory, gpu, resources)
    return pod_pb2.Container(name=name, resources={"requests": requests}, **fields)


def pod(name, cpu=None, memory=None, gpu=None, labels=None, namespace="", resources=None, **spec):
    spec.setdefault("containers", [container("main", cpu, memory, gpu, resources)])
    return pod_pb2.Pod(metadata={"name": name, "namespace": namespace, "labels": labels}, spec=spec)


def running(uid, attempt=1, **fields):
    return agent_service_pb2.StatusReport(uid=uid, attempt=attempt, running={}, **fields)


def exited(uid, attempt=1, code=0, signalled=False):
    state = {"exit_code": code, "signalled": signalled}
    return agent_service_pb2.StatusReport(uid=uid, attempt=attempt, exited=state)


def refused(uid, attempt=1, permanent=False):
    state = {"permanent": permanent}
    return agent_service_pb2.StatusReport(uid=uid, attempt=attempt, refused=state, message="no")
