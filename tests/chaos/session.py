"""One run: traffic, rounds of faults that overlap, a time to settle, and then the audit."""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from random import Random

import grpc

from podyard.v1.pod_pb2 import Cause
from podyard.v1.pod_service_pb2 import SubmitPodsRequest
from tests.chaos import faults
from tests.chaos.calls import patiently
from tests.chaos.cluster import Cluster
from tests.chaos.record import Record, attempts, finished, revision
from tests.chaos.traffic import ALL_KINDS, Traffic
from tests.support.processes import eventually

NODE_LEASE = 3

_AGENTS = 3
_MOST_AT_ONCE = 5
_PATIENCE = 60
_CALM_SECONDS = 0.7


class Session:
    """The seed fixes the faults, their order and the pods, though not how processes interleave.

    `settling` is how long pods and watchers may take to finish after the last fault.
    """

    def __init__(self, postgres, seed, replicas=3, bug=None, settling=90, tell=lambda line: None):
        self.record = Record()
        self.applied = Counter()
        self.failovers = defaultdict(list)  # seconds from a fault until a new pod is bound
        self.cluster = Cluster(postgres, NODE_LEASE, bug)
        self._traffic = Traffic(self.cluster, self.record, seed)
        self._replicas = replicas if postgres else 1
        self._random = Random(seed)
        self._timed = faults.timed(bool(postgres))
        self._settling, self._tell = settling, tell
        self._busy, self._choosing = set(), threading.Lock()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.cluster.__exit__(*exc_info)

    def run(self, count, rounds=None):
        """Apply `count` faults, from `rounds` or else by the seed, and return the Record."""
        cluster = self.cluster
        cluster.serve(self._replicas)
        for number in range(_AGENTS):
            cluster.add_agent(f"node-{number}")
        try:
            self._traffic.start()
            self._await("a pod to start", self._traffic.has_run_pods)
            self._apply(count, rounds or self._deal())
            self._traffic.stop_writing(self._settling)
            self._await("the pods to finish", self._has_settled, self._settling)
            for agent in cluster.agents:
                agent.kill()
            self._audit()
        finally:
            self._traffic.stop()
            cluster.stop()
            self._traffic.join()
        self.record.surprises += cluster.deaths
        for member in cluster.members:
            if b"Traceback" in member.log.read_bytes():
                self.record.surprises.append(f"{member.name} has logged a traceback")
        return self.record

    def _apply(self, count, rounds):
        with ThreadPoolExecutor(_MOST_AT_ONCE) as threads:
            for dealt in rounds:
                dealt = dealt[: count - self.applied.total()]
                if not dealt or self.record.surprises:
                    return
                told = ", ".join(map(str, dealt))
                self._tell(f"{time.strftime('%X')} {self.applied.total():4}  {told}")
                undisturbed = sum(fault.victim != "agent" for fault in dealt) == 1
                strikes = [
                    threads.submit(self._strike, fault, Random(self._random.random()), undisturbed)
                    for fault in dealt
                ]
                hits = [strike.result() for strike in strikes]
                self.applied.update(map(str, compress(dealt, hits)))
                self._resume()
                time.sleep(_CALM_SECONDS)

    def _deal(self):
        """The timed faults alone, and then as from a pack of cards, so that every kind comes up."""
        yield from ([fault] for fault in self._timed)
        deck, hand = faults.deck(bool(self.cluster.postgres)), []
        while True:
            size = self._random.randint(1, _MOST_AT_ONCE)
            if len(hand) < size:
                hand += self._random.sample(deck, len(deck))
            yield hand[:size]
            del hand[:size]

    def _strike(self, fault, random, undisturbed):
        victim = self._await(f"a {fault.victim}", lambda: self._claim(fault.victim, random))
        if not victim:
            return False
        try:
            with ThreadPoolExecutor(1) as thread:
                if undisturbed and fault in self._timed:
                    thread.submit(
                        self._time_failover, fault, victim, victim.process, victim.struck_at
                    )
                fault.strike(self.cluster, victim, random)
        except faults.Missed:
            return False
        finally:
            self._busy.remove(victim)
        return True

    def _claim(self, kind, random):
        """A victim that no other fault has. A second blow to the leader may hit its successor."""
        cluster = self.cluster
        leader = cluster.leader() if kind in ("leader", "follower") else None
        candidates = {
            "leader": [leader],
            "follower": [each for each in cluster.replicas if leader and each is not leader],
            "agent": cluster.agents,
            "database": [cluster.postgres],
        }[kind]
        with self._choosing:
            if free := [each for each in candidates if each and each not in self._busy]:
                self._busy.add(victim := random.choice(free))
                return victim
        return None

    def _time_failover(self, fault, victim, struck, earlier):
        eventually(lambda: victim.struck_at != earlier)
        start = victim.struck_at
        # Its own next run may be the one that takes over.
        eventually(
            lambda: struck.poll() is not None or self.cluster.leader() not in (None, victim),
            _PATIENCE,
        )
        self._resume()
        self.failovers[str(fault)].append(time.monotonic() - start)

    def _resume(self):
        """Wait until a new pod gets a node."""

        def submit(pods, request_id):
            request = SubmitPodsRequest(pods=pods, request_id=request_id)
            return eventually(lambda: answer(request), _PATIENCE)

        def answer(request):
            with contextlib.suppress(grpc.RpcError):
                if leader := self.cluster.leader():
                    return leader.wire.pods.SubmitPods(request, **leader.wire.call | {"timeout": 2})
            return None

        self._await("scheduling to resume", lambda: self._traffic.place(submit))

    def _has_settled(self):
        time.sleep(0.2)
        with contextlib.suppress(grpc.RpcError):
            return all(
                finished(pod) and pod.metadata.uid not in self.record.deleted
                for pod in self.cluster.replicas[0].wire.list_all()
                if pod.metadata.labels["fate"] == "runs" or pod.metadata.uid in self.record.deleted
            )
        return False

    def _await(self, what, probe, timeout=_PATIENCE):
        """A service that does not recover ends the faults, and is audited all the same."""
        try:
            return eventually(probe, timeout)
        except AssertionError:
            self.record.surprises.append(f"waited in vain for {what}")
            return None

    def _audit(self):
        """A server that has just started can tell only what the database holds."""
        record, watched = self.record, self.record.watched.values()
        end = patiently(self.cluster.replicas[0].wire.list).position.revision
        self._await(
            "every watcher",
            lambda: all(e and revision(e[-1]) >= end for e in watched),
            self._settling,
        )
        for replica in self.cluster.replicas:
            replica.kill()
        self._traffic.stop()
        [auditor] = self.cluster.serve()
        wire = auditor.wire
        record.pods = {pod.metadata.uid: pod for pod in wire.list_all()}
        end = wire.list().position.revision
        for response in wire.watch(after=self._traffic.start_position, kinds=ALL_KINDS):
            record.history += response.events
            record.commit_ends.append(response.position.revision)
            if response.position.revision >= end:
                break


def tally(record):
    """How much there was to check."""
    causes = Counter(Cause.Name(attempt.cause) for attempt in attempts(record).values())
    return {
        "pods acknowledged": len(record.acknowledged),
        "jobs acknowledged": len(record.jobs),
        "pods cancelled or deleted": len(record.cancelled | record.deleted),
        "attempts started": sum(mark.word == "start" for mark in record.marks),
        "attempts preempted": causes["CAUSE_PREEMPTED"],
        "attempts lost with their node": causes["CAUSE_NODE_LOST"],
        "events": len(record.history),
        "lists": len(record.listed),
    }
