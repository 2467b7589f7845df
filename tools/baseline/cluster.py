"""The verbs in which the scenes are written."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from tools.baseline.api import Api, Json
from tools.baseline.stage import Stage


def pod(name: str, node: str = "", cpu: str = "1", **spec: Any) -> Json:
    main = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
    metadata = {"name": name, "labels": {"app": name}}
    return {"metadata": metadata, "spec": {"containers": [main], "node_name": node} | spec}


def node(name: str, cpu: str = "8", **capacity: str) -> Json:
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    return {"metadata": metadata, "status": {"capacity": {"cpu": cpu, "memory": "8Gi"} | capacity}}


class Cluster:
    def __init__(self, stage: Stage, api: Api, questions: list[Json]) -> None:
        self.stage = stage
        self._api = api
        self._questions = questions

    def call(self, method: str, token: str = "", /, **request: Any) -> Json:
        """Each call has a time of its own, so that stored times cannot be mixed up unseen."""
        self.stage.wait(1 / 1024)
        return self._api.call(method, request, token)

    def remember(self, method: str, token: str = "", /, **request: Any) -> None:
        """Have the finished database asked this, besides every List and a Watch of everything."""
        self._questions.append({"method": method, "request": request, "token": token})

    def register(self, *nodes: Json) -> None:
        self.call("RegisterNodes", nodes=list(nodes))

    def connect_agent(self, described: Json, holding: str = "") -> None:
        """It goes away again at once. It may hold one pod's first attempt."""
        hello: Json = {
            "instance_id": f"agent-{described['metadata']['name']}",
            "nodes": [described],
        }
        if holding:
            hello["held"] = [{"uid": self.expect(holding, bool)["metadata"]["uid"], "attempt": 1}]
        with closing(self._api.stream("Subscribe", {"hello": hello})) as responses:
            next(responses)

    def submit(self, *pods: Json) -> None:
        self.call("SubmitPods", pods=list(pods))

    def run(self, new: Json) -> None:
        self.submit(new)
        self.report(new["metadata"]["name"], running={})

    def report(self, name: str, **state: Any) -> None:
        """About the pod's attempt, once it has one."""
        found = self.expect(name, lambda status: status.get("node_name"))
        attempt = found["status"]["attempts"][-1]["number"]
        report = {"uid": found["metadata"]["uid"], "attempt": attempt} | state
        self.call("ReportStatus", reports=[report])

    def expect(self, name: str, holds: Callable[[Json], object], kind: str = "Pod") -> Json:
        """The pod or node, once its status is as a scene means it to be."""
        deadline = time.monotonic() + 20
        while True:
            found: Json = self._api.call(f"Get{kind}", {"name": name})[kind.lower()]
            if holds(found["status"]):
                return found
            if time.monotonic() > deadline:
                raise RuntimeError(f"{kind} {name} is not as its scene expects: {found['status']}")
            time.sleep(0.02)
