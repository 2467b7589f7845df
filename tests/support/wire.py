"""The generated stubs on a plain channel, for tests of the protocol itself."""

import queue

import grpc
import pytest

from podyard._internal.kinds import unwrapped, wrapped
from podyard.v1 import agent_service_pb2 as agent
from podyard.v1 import (
    agent_service_pb2_grpc,
    job_service_pb2,
    job_service_pb2_grpc,
    node_service_pb2,
    node_service_pb2_grpc,
    object_service_pb2,
    object_service_pb2_grpc,
    pod_service_pb2,
    pod_service_pb2_grpc,
    watch_service_pb2,
    watch_service_pb2_grpc,
)


class Wire:
    def __init__(self, site, ca_file=None):
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if ca_file:
            credentials = grpc.ssl_channel_credentials(ca_file.read_bytes())
            self.channel = grpc.secure_channel(site.address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(site.address, options)
        self.call = {"metadata": [("authorization", f"Bearer {site.token}")], "timeout": 60}
        self.pods = pod_service_pb2_grpc.PodServiceStub(self.channel)
        self.nodes = node_service_pb2_grpc.NodeServiceStub(self.channel)
        self.objects = object_service_pb2_grpc.ObjectServiceStub(self.channel)
        self.jobs = job_service_pb2_grpc.JobServiceStub(self.channel)
        self.agents = agent_service_pb2_grpc.AgentServiceStub(self.channel)
        self.watches = watch_service_pb2_grpc.WatchServiceStub(self.channel)

    def submit(self, *pods, **fields):
        request = pod_service_pb2.SubmitPodsRequest(pods=pods, **fields)
        return self.pods.SubmitPods(request, **self.call)

    def get(self, name, **fields):
        return self.pods.GetPod(pod_service_pb2.GetPodRequest(name=name, **fields), **self.call).pod

    def list(self, **fields):
        return self.pods.ListPods(pod_service_pb2.ListPodsRequest(**fields), **self.call)

    def list_all(self, **fields):
        pages = [self.list(**fields)]
        while pages[-1].next_page_token:
            pages.append(self.list(page_token=pages[-1].next_page_token, **fields))
        assert len({page.position.revision for page in pages}) == 1
        return [pod for page in pages for pod in page.pods]

    def cancel(self, **fields):
        return self.pods.CancelPods(pod_service_pb2.CancelPodsRequest(**fields), **self.call)

    def delete(self, **fields):
        return self.pods.DeletePods(pod_service_pb2.DeletePodsRequest(**fields), **self.call)

    def register(self, *nodes):
        request = node_service_pb2.RegisterNodesRequest(nodes=nodes)
        return self.nodes.RegisterNodes(request, **self.call)

    def delete_node(self, name, **fields):
        request = node_service_pb2.DeleteNodeRequest(name=name, **fields)
        return self.nodes.DeleteNode(request, **self.call)

    def of_jobs(self, method, **fields):
        request = getattr(job_service_pb2, f"{method}Request")(**fields)
        return getattr(self.jobs, method)(request, **self.call)

    def submit_jobs(self, *jobs):
        return self.of_jobs("SubmitJobs", jobs=jobs)

    def apply(self, *objects, **fields):
        request = object_service_pb2.ApplyObjectsRequest(objects=map(wrapped, objects), **fields)
        return self.objects.ApplyObjects(request, **self.call).outcomes

    def get_object(self, kind, name):
        request = object_service_pb2.GetObjectRequest(ref={"kind": kind, "name": name})
        return unwrapped(self.objects.GetObject(request, **self.call).object)

    def report(self, *reports):
        return self.agents.ReportStatus(agent.ReportStatusRequest(reports=reports), **self.call)

    def watch(self, **fields):
        return self.watches.Watch(watch_service_pb2.WatchRequest(**fields), **self.call)

    def subscribe(self, instance_id="one", **hello):
        return Subscription(self, {"instance_id": instance_id, **hello})


class Subscription:
    def __init__(self, wire, hello):
        self._outbox = queue.SimpleQueue()
        self.send(hello=hello)
        self.responses = wire.agents.Subscribe(iter(self._outbox.get, None), **wire.call)
        self.responses.add_done_callback(lambda _: self._outbox.put(None))
        self.position = self.expect("welcome").position

    def send(self, **message):
        self._outbox.put(agent.SubscribeRequest(**message))

    def expect(self, kind):
        response = next(self.responses)
        assert response.WhichOneof("message") == kind
        return getattr(response, kind)

    def report(self, *reports):
        self.send(status={"sequence": 7, "reports": reports})


def failure(code, call, *args, **fields):
    """The message of the error with which the call must fail."""
    with pytest.raises(grpc.RpcError) as raised:
        call(*args, **fields)
    assert raised.value.code().name == code, raised.value.details()
    return raised.value.details()
