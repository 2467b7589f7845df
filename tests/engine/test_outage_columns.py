import math
from random import Random

from podyard_service.engine.model.node import Node
from podyard_service.engine.model.node_sources import NodeSources
from podyard_service.engine.state.cluster import Cluster
from tests.support.builders import node, outage
from tests.support.world import names


def add(cluster, name, *outages):
    cluster.add_node(Node(node(name, outages=outages), NodeSources()))
    return cluster.nodes[name]


def out(cluster, start, end):
    rows = cluster.outages.overlapping(start, end)
    return None if rows is None else names(cluster, rows.nonzero()[0])


def test_a_cluster_without_outages_has_none():
    cluster = Cluster()
    add(cluster, "a")
    assert not cluster.outages
    assert out(cluster, 0, math.inf) is None
    assert cluster.outages.starts() == cluster.outages.ends() == []


def test_an_outage_includes_its_start_and_not_its_end():
    cluster = Cluster()
    add(cluster, "a", outage(100, 200))
    assert out(cluster, 0, 100) is out(cluster, 200, math.inf) is None
    assert out(cluster, 0, 101) == out(cluster, 199, 300) == out(cluster, 0, math.inf) == ["a"]


def test_the_reason_is_that_of_the_first_outage_in_the_way():
    cluster = Cluster()
    row = add(cluster, "a", outage(None, 60), outage(3600, None, "new disks")).row
    assert [cluster.outages.reason(row, *times) for times in [(0, 9e9), (60, 9e9), (60, 70)]] == [
        "the node has a planned outage until 1970-01-01T00:01:00Z",
        "the node has a planned outage from 1970-01-01T01:00:00Z: new disks",
        "",
    ]


def test_the_columns_follow_nodes_that_join_change_and_leave():
    rng, cluster, planned = Random(1), Cluster(), {}
    for _ in range(400):
        name = f"n{rng.randrange(30)}"
        times = [
            (rng.choice([None, *range(1, 9)]), rng.choice([None, *range(9, 16)]))
            for _ in range(rng.randrange(4))
        ]
        outages = [outage(*each) for each in times]
        planned[name] = [(start or -math.inf, end or math.inf) for start, end in times]
        if name not in cluster.nodes:
            add(cluster, name, *outages)
        elif rng.random() < 0.3:
            cluster.remove_node(cluster.nodes[name])
            del planned[name]
        else:
            cluster.nodes[name].load_message(node(name, outages=outages))
            cluster.update_node(cluster.nodes[name])
        start = rng.randrange(18)
        end = start + rng.choice([1, 3, math.inf])
        expected = [n for n in planned if any(s < end and start < e for s, e in planned[n])]
        assert out(cluster, start, end) == (sorted(expected) or None)
        every = [each for times in planned.values() for each in times]
        assert bool(cluster.outages) == bool(every)
        assert cluster.outages.starts() == sorted({s for s, _ in every} - {-math.inf})
        assert cluster.outages.ends() == sorted({e for _, e in every} - {math.inf})
