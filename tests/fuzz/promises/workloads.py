"""Random nodes, queues and work, of only the kinds that the model understands."""

from podyard.v1 import job_pb2
from tests.support import builders
from tests.support.builders import GPU, HOST

LIMITS = (20, 30, 50, 80)
GRACES = (0, 0, 5, 10)
LONGEST = max(LIMITS) + max(GRACES)
STREAM_QUEUES = ("default", "free")  # no guarantee covers these


class Workload:
    """The makings of one history. Each leaves some features out, so that the others meet often."""

    def __init__(self, rng):
        self.pools = rng.choice([["cpu"], ["gpu"], ["cpu", "gpu"], ["cpu", "gpu"]])
        self.priorities = rng.choice([[0], [0, 5], [0, 5, 5, 9]])
        self.queue_names = rng.choice([["default"], STREAM_QUEUES, "ab", [*"abc", *STREAM_QUEUES]])
        self.unlimited = rng.choice([0, 0, 0.2, 0.7])  # the chance of having no time limit
        self.affinity = rng.choice([0, 0.3])  # the chance of each kind of term

    def node(self, rng, name, pool):
        labels = {HOST: name, "pool": pool, "rack": f"{pool}{rng.randrange(2)}"}
        gpus = rng.choice([2, 4]) if pool == "gpu" else None
        return builders.node(name, rng.choice([4, 4, 6]), gpu=gpus, labels=labels)

    def queues(self, rng):
        """`a` and `b` are below `dept`; `c` and `free` are at the top."""

        def guarantee():
            amounts = {"cpu": str(rng.choice([2, 4, 6]))}
            if "gpu" in self.pools:
                amounts[GPU] = str(rng.choice([1, 2]))
            return amounts

        return [
            builders.queue("dept", limit=rng.choice([None, 12, {GPU: "4"}])),
            builders.queue("a", guarantee(), rng.choice([None, None, 8]), parent="dept"),
            builders.queue("b", guarantee(), parent="dept"),
            builders.queue("c", guarantee(), weight=rng.choice([1, 3])),
            builders.queue("free", limit=rng.choice([None, 6])),
        ]

    def pod(self, rng, name):
        return self._template(rng, name, self._shared(rng))

    def array(self, rng, name):
        count, parallelism = rng.choice([1, 1, 2, 4]), rng.choice([0, 0, 0, 2])
        return builders.job(name, count, self.pod(rng, ""), parallelism=parallelism)

    def gang(self, rng, name):
        shared, leader = self._shared(rng), {"leads": name}
        first = self._template(rng, "", shared, labels=leader)
        groups = [{"count": rng.choice([1, 2, 2, 3]), "template": first}]
        for _ in range(rng.choice([0, 0, 1, 2]) if groups[0]["count"] < 3 else 0):
            follows = {}
            if rng.random() < self.affinity:
                follows = builders.near(builders.term(rng.choice(["rack", HOST]), **leader))
            template = self._template(rng, "", shared, affinity=follows)
            groups.append({"count": rng.choice([1, 1, 2]), "template": template})
        gang = {"topology_key": rng.choice(["", "", "rack"])}
        return job_pb2.Job(metadata={"name": name}, spec={"tasks": groups, "gang": gang})

    def filler(self, rng, name):
        """A small array or gang of the lowest priority, which makes a likely victim."""
        template = self._template(rng, "", self._shared(rng) | {"priority": 0})
        template.spec.containers[0].resources.requests["cpu"] = "2"
        return builders.job(name, rng.randint(1, 3), template, gang=rng.choice([None, {}]))

    def wide_gang(self, rng, name):
        """A time-limited gang of large members, which small work starves most easily."""
        shared = self._shared(rng) | {"priority": 0, "active_deadline_seconds": min(LIMITS)}
        return builders.job(name, rng.randint(1, 3), builders.pod("", 4, **shared), gang={})

    def stream(self, rng):
        """Arrays without end, two for each pool, whose tasks end at different times."""
        queue = rng.choice(STREAM_QUEUES)
        for pool in self.pools:
            for limit in (71, 83):
                template = builders.pod(
                    "",
                    2,
                    queue=queue,
                    node_selector={"pool": pool},
                    active_deadline_seconds=limit,
                    termination_grace_period_seconds=0,
                )
                yield builders.job(f"stream{pool}{limit}", 1_000_000, template)

    def _shared(self, rng):
        """What the members of a gang have in common."""
        pool = rng.choices([*self.pools, "", "none"], [*(10 for _ in self.pools), 2, 1])[0]
        return {
            "queue": rng.choice(self.queue_names),
            "priority": rng.choice(self.priorities),
            "node_selector": {"pool": pool} if pool else {},
            "active_deadline_seconds": None
            if rng.random() < self.unlimited
            else rng.choice(LIMITS),
            "termination_grace_period_seconds": rng.choice(GRACES),
        }

    def _template(self, rng, name, shared, labels=(), affinity=()):
        labels, affinity, gpu = dict(labels), dict(affinity), 0
        if shared["node_selector"].get("pool") == "gpu":
            gpu = rng.choice([0, 300, 600, 1000, 1000, 2000])
        if rng.random() < self.affinity:
            labels["shy"] = "yes"
            if rng.random() < 0.7:
                affinity |= builders.apart(builders.term(rng.choice([HOST, "rack"]), shy="yes"))
        cpu = rng.choice([1, 1, 2, 2, 3, 4])
        pod = builders.pod(
            name, cpu, gpu=gpu // 1000 or None, labels=labels, affinity=affinity or None, **shared
        )
        if gpu % 1000:
            pod.spec.gpu.share_milli = gpu
        return pod
