"""Messages that fit on one line. Keywords that are not listed go to the spec."""

from podyard.v1 import agent_service_pb2, job_pb2, node_pb2, objects_pb2, pod_pb2

GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def _quantities(cpu, memory, gpu, resources):
    given = {"cpu": cpu, "memory": memory, GPU: gpu} | (resources or {})
    return {name: str(value) for name, value in given.items() if value is not None}


def node(name, cpu=4, memory="16Gi", gpu=None, pods=None, labels=None, resources=None, **spec):
    capacity = _quantities(cpu, memory, gpu, {"pods": pods} | (resources or {}))
    metadata = {"name": name, "labels": labels}
    return node_pb2.Node(metadata=metadata, spec=spec or None, status={"capacity": capacity})


def zoned(name, zone, cpu=4, **fields):
    return node(name, cpu, labels={HOST: name, ZONE: zone}, **fields)


def outage(start=None, end=None, reason=""):
    """Times are whole seconds."""
    times = {"start_time": start, "end_time": end}
    stated = {field: {"seconds": time} for field, time in times.items() if time is not None}
    return node_pb2.Outage(reason=reason, **stated)


def container(name="main", cpu=None, memory=None, gpu=None, resources=None, **fields):
    requests = _quantities(cpu, memory, gpu, resources)
    return pod_pb2.Container(name=name, resources={"requests": requests}, **fields)


def pod(name, cpu=None, memory=None, gpu=None, labels=None, namespace="", resources=None, **spec):
    spec.setdefault("containers", [container("main", cpu, memory, gpu, resources)])
    return pod_pb2.Pod(metadata={"name": name, "namespace": namespace, "labels": labels}, spec=spec)


def running(uid, attempt=1, **fields):
    return agent_service_pb2.StatusReport(uid=uid, attempt=attempt, running={}, **fields)


def exited(uid, attempt=1, code=0, signalled=False, **fields):
    state = {"exit_code": code, "signalled": signalled}
    return agent_service_pb2.StatusReport(uid=uid, attempt=attempt, exited=state, **fields)


def refused(uid, attempt=1, permanent=False):
    state = {"permanent": permanent}
    return agent_service_pb2.StatusReport(uid=uid, attempt=attempt, refused=state, message="no")


def lost(uid, attempt=1, **fields):
    return agent_service_pb2.StatusReport(
        uid=uid, attempt=attempt, lost={}, message="gone", **fields
    )


def term(key, **labels):
    return {"topology_key": key, "label_selector": {"match_labels": labels}}


def near(*terms):
    return {"pod_affinity": {"required_during_scheduling_ignored_during_execution": terms}}


def apart(*terms):
    return {"pod_anti_affinity": {"required_during_scheduling_ignored_during_execution": terms}}


def spread(key, skew=1, action="DoNotSchedule", **labels):
    return term(key, **labels) | {"max_skew": skew, "when_unsatisfiable": action}


def priority_class(name, value, **fields):
    return objects_pb2.PriorityClass(metadata={"name": name}, value=value, **fields)


def budget(name, labels, **limit):
    spec = {"selector": {"match_labels": labels}} | {k: str(v) for k, v in limit.items()}
    return objects_pb2.PodDisruptionBudget(metadata={"name": name}, spec=spec)


def job(name, count=1, template=None, **spec):
    tasks = [{"count": count, "template": template or pod("", 1)}]
    return job_pb2.Job(metadata={"name": name}, spec={"tasks": tasks} | spec)


def queue(name, guarantee=None, limit=None, **spec):
    """A bare number is of CPUs."""
    for field, amounts in (("guarantee", guarantee), ("limit", limit)):
        if amounts is not None:
            spec[field] = amounts if isinstance(amounts, dict) else {"cpu": str(amounts)}
    return objects_pb2.Queue(metadata={"name": name}, spec=spec)
