"""Puts a workload into an engine, through the server's own admission."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import NamedTuple

from podyard.v1 import job_pb2, pod_pb2
from podyard.v1.objects_pb2 import Queue
from podyard_service.admission import checks
from podyard_service.admission.jobs import JobAdmission
from podyard_service.admission.nodes import admit_node
from podyard_service.admission.objects import check_object
from podyard_service.admission.pods import ParsedSpecs, template_of
from podyard_service.engine.core import Engine
from podyard_service.engine.errors import AlreadyExists, Invalid, RequestError
from podyard_service.engine.model.job import Job
from podyard_service.engine.model.objects import copied
from podyard_service.engine.model.pod import Pod
from podyard_service.engine.model.submissions import JobSubmission, Submission
from podyard_service.engine.model.template import Template
from podyard_service.simulator.errors import SimulationError
from podyard_service.simulator.workload import Item, Workload, bind_time, node_of


class _Place(NamedTuple):
    """An item's place in the order of arrivals."""

    arrival: float
    order: int  # as given
    depth: int  # how many dependencies it is behind the item whose arrival and order it has


class WorkloadLoader:
    """Builds a workload's cluster in an engine, and submits its work. Raises SimulationError.

    Invariants:
    - Every pod gets the one profile, whichever it names.
    - The workload's messages are copied and never changed, so other runs can use them.
    """

    def __init__(self, engine: Engine, workload: Workload, profile: str) -> None:
        self.items: dict[Pod | Job, Item] = {}  # the jobs, and the pods that belong to none
        self._engine = engine
        self._dump = engine.import_dump()
        self._workload = workload
        self._profile = profile
        self._job_admission = JobAdmission()
        self._parsed_specs: ParsedSpecs = {}
        self._templates: dict[int, Template] = {}  # by the id of the workload's message
        self._admitted_jobs: dict[int, JobSubmission] = {}  # likewise
        self._build_cluster()
        self._add_present()

    def item_of(self, pod: Pod) -> Item:
        return self.items[pod.shape.job or pod]

    def schedule_of_arrivals(self) -> list[Item]:
        """The work to come: by time, then as given, but each job behind those it depends on."""
        items = self._workload.arriving
        jobs = {i: e.message for i, e in enumerate(items) if isinstance(e.message, job_pb2.Job)}
        self._check_jobs([(items[index], job) for index, job in jobs.items()])
        named = {(_namespace(job), job.metadata.name): index for index, job in jobs.items()}
        needs = {
            index: [named[k] for d in job.spec.after if (k := (_namespace(job), d.job)) in named]
            for index, job in jobs.items()
        }
        places = [_Place(item.arrival, index, 0) for index, item in enumerate(items)]
        for index in TopologicalSorter(needs).static_order():
            for other in needs[index]:
                behind = places[other]._replace(depth=places[other].depth + 1)
                places[index] = max(places[index], behind)
        ordered = sorted(range(len(items)), key=places.__getitem__)
        return [items[index]._replace(arrival=places[index].arrival) for index in ordered]

    def submit(self, item: Item, now: float) -> None:
        engine = self._engine
        message = item.message
        with _errors_from(item.source):
            if isinstance(message, job_pb2.Job):
                (job,) = engine.submit_jobs([self._job(item, message)], now)
                self.items[engine.queries.job(job.metadata.namespace, job.metadata.name)] = item
            else:
                (pod,) = engine.submit_pods([self._pod(item, message)], now)
                self.items[pod] = item

    def _check_jobs(self, jobs: Sequence[tuple[Item, job_pb2.Job]]) -> None:
        """Submit the jobs as a dry run, and name the source of the one that is at fault."""
        submissions = [self._job(item, job) for item, job in jobs]
        try:
            self._engine.submit_jobs(submissions, self._workload.start, dry_run=True)
        except RequestError as error:
            existing = self._engine.queries.jobs()
            for index, (item, job) in enumerate(jobs):
                prefix = f"jobs[{index}]."
                invalid = isinstance(error, Invalid) and error.field.startswith(prefix)
                # AlreadyExists has no field. The engine raises it for the first name that is taken.
                name = _namespace(job), job.metadata.name
                taken = isinstance(error, AlreadyExists) and name in existing
                if invalid or taken:
                    problem = str(error).removeprefix(prefix)
                    raise SimulationError(f"{item.source}: {problem}") from None
            raise SimulationError(str(error)) from None

    def _build_cluster(self) -> None:
        engine = self._engine
        workload = self._workload
        for source, given in workload.nodes.values():
            with _errors_from(source):
                node = copied(given)
                admit_node(node)
                node.status.ClearField("silent_since")  # its taints stay
                engine.register_nodes([node], workload.start)
        objects = []
        for source, message in workload.objects.values():
            with _errors_from(source):
                other = copied(message)
                check_object(other, stated_status=True)
            objects.append(other)
        with _errors_from("queues"):
            self._dump.check_queues([each for each in objects if isinstance(each, Queue)])
        self._dump.add_objects(objects)

    def _add_present(self) -> None:
        """Add the jobs and the pods that exist when the run starts."""
        nodes = self._engine.queries.nodes()
        start = self._workload.start
        bound = []
        for item in sorted(self._workload.present, key=lambda each: each.message.status.arrival):
            with _errors_from(item.source):
                if isinstance(message := item.message, job_pb2.Job):
                    self._add_job(item, message)
                    continue
                pod = self._add_pod(item, message)
            if node_of(message) in nodes:
                bound.append((pod, message))
        # GPU shares keep their devices, and whole GPUs take those that are left.
        for pod, message in sorted(bound, key=lambda each: not each[0].shape.family.gpu_share):
            node = nodes[node_of(message)]
            bound_at = bind_time(message) or start
            self._dump.bind_pod(pod, node, message.status, bound_at, start)

    def _add_job(self, item: Item, given: job_pb2.Job) -> None:
        message = copied(self._job(item, given).message)
        message.metadata.name = given.metadata.name
        message.status.CopyFrom(given.status)
        job = self._dump.add_job(message)
        if job.finished_at is None:
            self.items[job] = item

    def _add_pod(self, item: Item, message: pod_pb2.Pod) -> Pod:
        job = self._engine.queries.jobs().get((_namespace(message), message.status.job_name))
        if job not in self.items:
            job = None
        submission = self._pod(item, message)
        pod = self._dump.add_pod(submission, message.status, job, self._workload.start)
        if not job:
            self.items[pod] = item
        return pod

    def _pod(self, item: Item, given: pod_pb2.Pod) -> Submission:
        if (template := self._templates.get(id(given))) is None:
            message = copied(given)
            message.metadata.name = ""
            message.spec.scheduler_name = self._profile
            template = self._templates[id(given)] = template_of(message, "", self._parsed_specs)
        if item.name or not given.metadata.generate_name:
            checks.name("metadata.name", item.name)
        return Submission(template, item.name or given.metadata.generate_name, not item.name)

    def _job(self, item: Item, given: job_pb2.Job) -> JobSubmission:
        if id(given) not in self._admitted_jobs:
            message = copied(given)
            for group in message.spec.tasks:
                group.template.spec.scheduler_name = self._profile
            with _errors_from(item.source):
                (self._admitted_jobs[id(given)],) = self._job_admission.admit(
                    [message], "simulation"
                )
        return self._admitted_jobs[id(given)]


def _namespace(message: pod_pb2.Pod | job_pb2.Job) -> str:
    return message.metadata.namespace or "default"


@contextmanager
def _errors_from(source: str) -> Iterator[None]:
    """Turn a RequestError into a SimulationError that names the source in place of a batch."""
    try:
        yield
    except RequestError as error:
        if isinstance(error, Invalid) and error.field == "objects":
            problem = error.problem
        else:
            problem = str(error).removeprefix("pods[0].").removeprefix("jobs[0].")
        raise SimulationError(f"{source}: {problem}") from None
