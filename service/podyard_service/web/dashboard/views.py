"""What each page is told."""

import time
from collections.abc import Iterable
from itertools import islice

from google.protobuf.json_format import MessageToDict

from podyard import InvalidArgument
from podyard._internal.selectors import label_selector
from podyard.v1 import pod_pb2
from podyard.v1.job_pb2 import Job
from podyard.v1.job_service_pb2 import GetJobRequest, JobRef
from podyard.v1.meta_pb2 import LabelSelector
from podyard.v1.node_service_pb2 import GetNodeRequest
from podyard.v1.pod_service_pb2 import ExplainPodRequest, GetPodRequest, PodRef
from podyard_service.admission import checks
from podyard_service.api.access.auth import Caller
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import Invalid, RequestError
from podyard_service.engine.model.pod import Pod
from podyard_service.loop.rows import MANIFEST_COPY
from podyard_service.loop.scheduler_loop import SchedulerLoop
from podyard_service.web.dashboard import work
from podyard_service.web.dashboard.access import Json, Visit
from podyard_service.web.dashboard.decisions import Decisions
from podyard_service.web.dashboard.node_map import NodeMap, matching
from podyard_service.web.dashboard.pod_rows import pod_row, sub_queues
from podyard_service.web.dashboard.recent import Recent

_EXPLAINED_NODES = 10
_DETAIL_SECONDS = 4.0  # Explain and a job's outlook each cost a try
_PODS_SHOWN = 200
_PODS_SEEN = 10_000


class Views:
    def __init__(self, scheduler: SchedulerLoop) -> None:
        self._scheduler = scheduler
        self._recent = Recent(scheduler)
        self._map = NodeMap()
        self._decisions = Decisions(scheduler.history)

    async def overview(self, visit: Visit) -> Json:
        """Only the leader has the queues and the columns. A follower says who that is."""
        caller, recent, answer = visit.caller, self._recent, _heading(visit)

        def look(engine: Engine) -> Json:
            return {
                "queues": sub_queues(engine.queries, caller),
                "jobs": work.jobs(engine, caller),
                "shares": work.shares(engine, caller),
            }

        if leader := self._leader():
            answer["leader"] = leader
        else:
            answer |= await recent.look(("overview", visit.scope), look)
            nodes = await recent.look(
                "map", lambda engine: self._map.draw(engine.queries.node_columns)
            )
            known = visit.request.query.get("edition") == nodes["edition"]
            answer["nodes"] = nodes | {"names": None} if known else nodes
        await recent.get("decisions", self._decisions.catch_up)
        return answer | {"decisions": self._decisions.latest(caller)}

    async def matches(self, visit: Visit) -> Json:
        """The rows of the map that a label selector leaves."""
        try:
            stated = label_selector(visit.request.query.get("selector")) or LabelSelector()
        except InvalidArgument as error:
            raise Invalid("selector", str(error).removeprefix("selector: ")) from None
        selector = checks.selector("selector", stated)
        key = "matches", visit.request.query.get("selector")
        return {
            "rows": await self._recent.look(
                key, lambda e: matching(e.queries.node_columns, selector)
            )
        }

    async def pod(self, visit: Visit) -> Json:
        ref = dict(visit.request.match_info)
        pod = (
            await visit.call("GetPod", GetPodRequest(namespace=ref["namespace"], name=ref["name"]))
        ).pod
        for container in (*pod.spec.containers, *pod.spec.init_containers):
            container.ClearField("env")
        answer = _heading(visit) | {"pod": _shown(pod)}

        async def explain() -> Json:
            request = ExplainPodRequest(ref=PodRef(**ref), max_nodes=_EXPLAINED_NODES)
            return MessageToDict(await visit.call("ExplainPod", request))

        if pod.status.queue:
            key = "ExplainPod", pod.metadata.uid, visit.scope
            try:
                answer |= await self._recent.get(key, explain, lambda: _DETAIL_SECONDS)
            except RequestError as error:  # the stored reason is still worth showing
                answer["unexplained"] = str(error)
        return answer

    async def node(self, visit: Visit) -> Json:
        name = visit.request.match_info["name"]
        answer = _heading(visit) | MessageToDict(
            await visit.call("GetNode", GetNodeRequest(name=name))
        )
        if self._leader():
            return answer
        return answer | await self._recent.look(
            ("node", name, visit.scope),
            lambda engine: _listed(engine.queries.node(name).pods, visit.caller),
        )

    async def job(self, visit: Visit) -> Json:
        ref = dict(visit.request.match_info)

        async def get() -> Json:
            job = (await visit.call("GetJob", GetJobRequest(job=JobRef(**ref)))).job
            for group in job.spec.tasks:
                group.ClearField("template")
            return {"job": _shown(job)}

        key = "GetJob", *ref.values(), visit.scope
        answer = _heading(visit) | await self._recent.get(key, get, lambda: _DETAIL_SECONDS)
        if self._leader():
            return answer

        def look(engine: Engine) -> Json:
            job = engine.queries.job(ref["namespace"], ref["name"])
            return _listed(job.live_pods or reversed(job.pods), visit.caller)

        return answer | await self._recent.look(("job", *ref.values(), visit.scope), look)

    def _leader(self) -> str:
        """The address of the server that this one follows, if it does."""
        leadership = self._scheduler.leadership
        return "" if leadership.term else leadership.leader


def _heading(visit: Visit) -> Json:
    return {"now": time.time(), "caller": visit.identity()}


def _listed(pods: Iterable[Pod], caller: Caller) -> Json:
    seen = islice(pods, _PODS_SEEN)
    own = (pod for pod in seen if not pod.removed and caller.has_namespace(pod.shape.namespace))
    rows = [pod_row(pod, caller) for pod in islice(own, _PODS_SHOWN)]
    return {"pods": {"rows": rows, "more": next(own, None) is not None}}


def _shown(subject: pod_pb2.Pod | Job) -> Json:
    """Dashboards hang on walls, so nobody is sent environment values, or a copy that has them."""
    subject.metadata.annotations.pop(MANIFEST_COPY, None)
    return MessageToDict(subject)
