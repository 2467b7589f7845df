"""Dry runs on a copy of the server's cluster, for pods whose nodes or objects are not stored yet.

This loads the scheduling engine, so import it only when it is needed.
"""

import time
from collections.abc import Iterable, Mapping, Sequence

from podyard import AsyncClient, InvalidArgument
from podyard._internal.kinds import KINDS, ApiObject, Manifest, wrapped
from podyard.v1.explanation_pb2 import Placement
from podyard.v1.job_pb2 import Job
from podyard.v1.node_pb2 import Node
from podyard.v1.pod_pb2 import Pod, PodSpec
from podyard_cli.targets import listing
from podyard_cli.terminal import note
from podyard_service.admission.jobs import admit_jobs
from podyard_service.admission.nodes import admit_node
from podyard_service.admission.objects import admitted_objects
from podyard_service.admission.pods import PodAdmission
from podyard_service.config import load_profiles
from podyard_service.engine.errors import RequestError
from podyard_service.engine.framework.profile import Profile
from podyard_service.engine.model.objects import copied
from podyard_service.engine.slices import Unhurried, whole
from podyard_service.offline import Snapshot


class ClusterCopy(Snapshot):
    """A local engine that holds a copy of the server's nodes, objects and unfinished pods.

    Invariants:
    - The server is only read, and only while the copy is made.
    - Nodes and objects that are applied stay in the copy. Pods and jobs are only dry runs.
    """

    def __init__(self, live: Sequence[Manifest], profiles: Mapping[str, Profile]) -> None:
        # The files may bring budgets and pods, so budgets are counted as the server counts them.
        super().__init__(
            live, profiles, lambda text: note(f"warning: {text}"), stated_budgets=False
        )
        self._live_nodes = {each.metadata.name: each for each in live if isinstance(each, Node)}

    @classmethod
    async def of(cls, client: AsyncClient, scheduler_names: Iterable[str]) -> "ClusterCopy":
        """Copy the server's cluster, with a profile for each of these names that the server has.

        The default profile stands in for one that only the server's configuration has.
        """
        live: list[Manifest] = [
            pod async for pod in client.list_pods(phases=("Pending", "Running"))
        ]
        for kind in KINDS.keys() - {"Pod", "Job"}:
            live += [item async for item in listing(client, kind, "", None)]
        profiles = dict(load_profiles(None))
        for name in set(scheduler_names) - {"", *profiles}:
            try:
                await client.explain(Pod(spec=PodSpec(scheduler_name=name)), max_nodes=1)
            except InvalidArgument:
                continue  # The copy refuses the pods that name it, as the server would.
            note(f"warning: default-scheduler stands in for the server's profile {name}")
            profiles[name] = profiles["default-scheduler"]
        return cls(live, profiles)

    def apply_objects(self, objects: Iterable[ApiObject]) -> None:
        """Apply objects that the server has checked."""
        self._engine.apply_objects(list(admitted_objects([*map(wrapped, objects)])), time.time())

    def register_node(self, node: Node) -> None:
        """Register a node. As on the server, what its agent or an operator has set stays."""
        engine, now = self._engine, time.time()
        live = self._live_nodes.get(node.metadata.name)
        if live and live.status.agent_instance:
            engine.register_nodes([_admitted(live)], now, by_agent=True)
        engine.register_nodes([_admitted(node)], now)
        if live:
            engine.update_node(node.metadata.name, live.status.overrides, now)

    def check_jobs(self, jobs: Sequence[Job]) -> None:
        """Check jobs as the server would. The copy has none, so they depend only on each other."""
        try:
            submissions = admit_jobs(jobs, owner="")
            self._engine.submit_jobs(submissions, time.time(), dry_run=True)
        except RequestError as error:
            raise InvalidArgument(str(error)) from None

    async def placements(self, pods: Iterable[Pod]) -> list[Placement]:
        try:
            submissions = list(PodAdmission().admit([*map(copied, pods)], ""))
            outcomes = whole(self._engine.queries.dry_run(submissions, Unhurried(time.time())))
            return [placement for _, placement in outcomes]
        except RequestError as error:
            raise InvalidArgument(str(error)) from None


def _admitted(node: Node) -> Node:
    admit_node(copy := copied(node))
    return copy
