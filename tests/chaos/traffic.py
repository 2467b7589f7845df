"""Clients that work on through every fault, and write down what they are told."""

import contextlib
import itertools
import threading
import traceback
from collections import deque
from queue import Empty, SimpleQueue
from random import Random

import grpc

import podyard
from podyard._internal.kinds import OBJECT_KINDS
from podyard.v1.job_pb2 import Job
from podyard.v1.watch_service_pb2 import WatchRequest
from tests.chaos.cluster import AGENT_CPUS
from tests.chaos.record import UNFINISHED, Mark, apply, finished
from tests.support.builders import queue

ALL_KINDS = ["Pod", "Node", "Job", *OBJECT_KINDS]

# Each kind has a bound of its own, or plain pods would crowd jobs out.
_MOST_PLAIN_PODS, _MOST_JOB_PODS = 10, 5
_DESK = "desk"  # a node with no agent, whose pods cost no process
# Of the agents' nine CPUs. Either team can borrow enough to have some taken back.
_QUEUES = [
    queue("lab", limit=8),
    queue("red", parent="lab", guarantee=3, limit=6),
    queue("blue", parent="lab", guarantee=4, weight=2),
]
_TIME_LIMIT = 1800  # which no pod comes near, unless a clock's step of an hour counts
_WATCH_SECONDS = 10
_OUTAGES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)
_SCRIPT = """
mark() { echo "$1 $PODYARD_POD_UID $PODYARD_ATTEMPT $PODYARD_NODE_NAME" >> "$MARKS"; }
mark start
while [ $TICKS -gt 0 ]; do sleep 0.25; mark alive; TICKS=$((TICKS - 1)); done
mark end
"""


class Traffic:
    """A writer is a method that is called again and again until `stop_writing`."""

    def __init__(self, cluster, record, seed):
        self._cluster, self._record, self._seed = cluster, record, seed
        self._marks = cluster.folder / "marks"
        self._marks.touch()
        self._marks.chmod(0o666)
        self._tickets = itertools.count()
        self._open = {}  # the refs of pods that are to run, until they are cancelled or deleted
        self._placed = deque()  # the refs of pods on the desk
        self._unfinished = {}  # as the roaming watcher sees them
        self._enough, self._over = threading.Event(), threading.Event()
        self._writers, self._readers = [], []
        self.start_position = None

    def start(self):
        with self._client(timeout=60) as client:
            self.start_position = client.list_pods().position
            self.start_position.revision = 0
            client.apply_objects(_QUEUES)
            client.register_nodes(
                [podyard.node(_DESK, cpu=1000, pods=1000, taints=[f"{_DESK}:NoSchedule"])]
            )
        for writer in (self._submit, self._submit, self._end, self._place, self._submit_job):
            self._writers.append(self._spawn(self._repeat, writer, len(self._writers)))
        self._readers.append(self._spawn(self._roam))
        for replica in self._cluster.replicas:
            self._readers += [self._spawn(self._watch, replica), self._spawn(self._list, replica)]

    def stop_writing(self, patience):
        """Requests under way are retried until they are answered."""
        self._enough.set()
        for thread in self._writers:
            thread.join(patience / len(self._writers))

    def stop(self):
        self._enough.set()
        self._over.set()
        self._record.marks = [
            Mark(word, uid, int(attempt), node)
            for word, uid, attempt, node in map(str.split, self._marks.read_text().splitlines())
        ]

    def join(self):
        for thread in self._writers + self._readers:
            thread.join()

    def has_run_pods(self):
        return self._marks.stat().st_size > 0

    def place(self, submit):
        """Have `submit(pods, request_id)` add a pod that is bound in the commit that admits it."""
        pod = self._pod("placed", cpu=1, node_name=_DESK, tolerations=[f"{_DESK}:NoSchedule"])
        self._placed += self._acknowledged(submit, [pod])
        return True

    def _submit(self, client, random):
        if self._count_unfinished(of_jobs=False) < _MOST_PLAIN_PODS:
            pods = [self._random_pod(random) for _ in range(random.choice([1, 1, 3]))]
            for ref in self._acknowledged(self._submitter(client), pods):
                self._open[ref.uid] = ref
        return random.uniform(0.1, 0.6)

    def _submit_job(self, client, random):
        """An array or a gang. Nobody cancels it, so every task has to run to its end."""
        if self._count_unfinished(of_jobs=True) < _MOST_JOB_PODS:
            while (template := self._random_pod(random)).metadata.labels["fate"] != "runs":
                pass
            ticket = template.metadata.annotations["ticket"]
            manner = random.choice([{"parallelism": 2}, {"gang": {}}, {"gang": {"min_members": 2}}])
            spec = {"tasks": [{"template": template, "count": 3}]} | manner
            job = Job(
                metadata={"generate_name": "job-", "annotations": {"ticket": ticket}}, spec=spec
            )
            refs = self._retried(lambda: client.submit_jobs([job], request_id=ticket)).jobs
            self._record.jobs[ticket] = refs[0].uid
        return random.uniform(0.5, 2)

    def _count_unfinished(self, of_jobs):
        pods = list(self._unfinished.values())
        return sum(bool(pod.status.job_name) == of_jobs for pod in pods)

    def _end(self, client, random):
        """Mostly recent pods, which wait or run."""
        if uids := list(self._open)[-random.choice([5, 20, 1000]) :]:
            ref, grace = self._open.pop(random.choice(uids)), random.choice([0, 1])
            if random.random() < 0.5:
                self._delete(client, ref, grace)
            else:
                self._retried(lambda: client.cancel(ref, grace_period=grace))
                self._record.cancelled.add(ref.uid)
        return random.uniform(0.5, 2)

    def _place(self, client, random):
        """Keeps commits coming, so that a fault is likely to meet one."""
        self.place(self._submitter(client))
        while self._placed:
            self._delete(client, self._placed.popleft(), grace=0)
        return random.uniform(0, 0.2)

    def _delete(self, client, ref, grace):
        tries = itertools.count()

        def delete():
            repeated = next(tries)
            try:
                client.delete(ref, grace_period=grace)
            except podyard.NotFound:
                if not repeated:  # each try has its own request id
                    raise

        self._retried(delete)
        self._record.deleted.add(ref.uid)

    def _random_pod(self, random):
        if random.random() < 0.03:
            return self._pod("waits", cpu=AGENT_CPUS + 1, priority=1000)
        pod = self._pod(
            "runs",
            command=["sh", "-c", _SCRIPT],
            env={"MARKS": str(self._marks), "TICKS": str(random.choice([0, 1, 2, 4, 8, 16]))},
            working_dir="/",
            cpu=random.choice([1, 1, 1, 2]),
            priority=random.choice([0, 0, 0, 10, 100]),
            grace_period=1,
            queue=random.choice(["", "red", "red", "blue", "blue"]),
            time_limit=random.choice([None, _TIME_LIMIT]),
        )
        pod.spec.at_most_once = random.random() < 0.3
        seconds = random.choice([0, 0, 1])
        pod.spec.tolerations.add(operator="Exists", effect="NoExecute", toleration_seconds=seconds)
        return pod

    def _pod(self, fate, **fields):
        """Its name is generated, so that a repeated submit is not refused for that."""
        ticket = {"ticket": str(next(self._tickets))}
        return podyard.pod(labels={"fate": fate}, annotations=ticket, **fields)

    def _submitter(self, client):
        return lambda pods, id: self._retried(lambda: client.submit(pods, request_id=id))

    def _acknowledged(self, submit, pods):
        tickets = [pod.metadata.annotations["ticket"] for pod in pods]
        refs = submit(pods, tickets[0]).pods
        self._record.acknowledged.update(zip(tickets, (ref.uid for ref in refs), strict=True))
        return refs

    def _retried(self, call):
        while not self._over.is_set():
            with contextlib.suppress(podyard.Unavailable):
                return call()
        raise podyard.Unavailable("a request was still unanswered at the end")

    def _roam(self):
        """One watch of the SDK, which moves between replicas by itself."""
        events = self._record.watched["the roaming watcher"] = []
        with self._client(timeout=600) as client:
            self._spawn(lambda: self._over.wait() and client.close())
            try:
                for event in client.watch(after=self.start_position, kinds=ALL_KINDS):
                    events.append(event)
                    apply(event, self._unfinished)
                    if finished(event.pod) or event.pod.metadata.labels.get("fate") != "runs":
                        self._unfinished.pop(event.pod.metadata.uid, None)
            except podyard.PodyardError:
                if not self._over.is_set():
                    raise

    def _watch(self, replica):
        """It resumes on one replica, whatever becomes of that."""
        events = self._record.watched[f"the watcher of {replica.name}"] = []
        position = self.start_position
        while not self._over.wait(0.05):
            # The deadline ends a watch whose server died behind a partition.
            wire, request = replica.wire, WatchRequest(after=position, kinds=ALL_KINDS)
            call = wire.watches.Watch(request, **wire.call | {"timeout": _WATCH_SECONDS})
            # gRPC's blocking client has been seen to hang for good in a call that had failed.
            responses = SimpleQueue()
            self._spawn(_read_all, call, responses)
            with contextlib.suppress(Empty):
                while response := responses.get(timeout=2 * _WATCH_SECONDS):
                    events.extend(response.events)
                    position = response.position

    def _list(self, replica):
        """It leaves finished pods out, since a long run has thousands."""
        while not self._over.wait(2):
            with _outlasting_outages():
                page = replica.wire.list(page_size=5000, phases=UNFINISHED)
                if not page.next_page_token:
                    pods = {pod.metadata.uid: pod.metadata.revision for pod in page.pods}
                    self._record.listed.append((page.position.revision, pods))

    def _repeat(self, writer, number):
        random, pause = Random(f"{self._seed} {number}"), 0
        with self._client(timeout=3, first=number) as client:
            while not self._enough.wait(pause):
                pause = writer(client, random)

    def _client(self, timeout, first=0):
        addresses = [each.address for each in self._cluster.replicas]
        first %= len(addresses)
        servers = ",".join(addresses[first:] + addresses[:first])
        access = {"token": self._cluster.site.token, "ca_file": self._cluster.ca_file}
        return podyard.Client(servers, timeout=timeout, **access)

    def _spawn(self, work, *args):
        def guarded():
            try:
                work(*args)
            except Exception as error:
                told = " ".join("".join(traceback.format_exception_only(error)).split())
                self._record.surprises.append(f"a client in {work.__name__} got {told[:400]}")

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread


def _read_all(call, responses):
    """Put a call's responses in a queue, and then None."""
    with _outlasting_outages():
        for response in call:
            responses.put(response)
    responses.put(None)


@contextlib.contextmanager
def _outlasting_outages():
    try:
        yield
    except grpc.RpcError as error:
        if error.code() not in _OUTAGES:
            raise
