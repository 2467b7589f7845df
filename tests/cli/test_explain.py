"""`podyard explain` on a large cluster, from the server and from its dump."""

import json

import pytest
import yaml

import podyard

pytestmark = pytest.mark.long

NODES = 5200  # more than one answer of the server lists


@pytest.fixture(scope="module")
def site(shared_site):
    """Thirty nodes have 8 CPUs, "near" has 3.5, and the rest have 1."""
    cpus = {f"n{n}": 8 if n < 30 else 1 for n in range(NODES - 1)} | {"near": 3.5}
    with podyard.Client(shared_site.address, token=shared_site.token) as client:
        client.register_nodes(podyard.node(name, cpu=cpu) for name, cpu in cpus.items())
        client.submit([podyard.pod("fits", cpu=4, priority=5), podyard.pod("huge", cpu=9)])
        client.wait("huge", until=lambda pod: pod.status.message, timeout=60)
    dump = shared_site.run("get", "nodes,pods", "-o", "json").stdout
    (shared_site.folder / "dump.json").write_text(dump)
    return shared_site


@pytest.fixture(params=[(), ("-f", "dump.json")], ids=["server", "dump"])
def explain(site, request):
    return lambda *args: site.run("explain", *request.param, *args)


def test_it_fits_a_screen_and_shows_the_best_nodes_and_the_nearest_misses(explain):
    text = explain("fits").stdout
    fitting, rejected = (part.splitlines()[2:] for part in text.split(" first:")[1:])
    assert f"30/{NODES} nodes are available; 30 share the top score" in text
    assert len(fitting) == len(rejected) == 11
    assert rejected[0].split(None, 2) == ["near", "NodeResourcesFit", "needs 4 CPU, 3.5 free"]
    assert f"{NODES - 20} of the nodes" in rejected[-1]


def test_data_holds_every_node_and_node_picks_some(explain):
    nodes = json.loads(explain("fits", "-o", "json").stdout)["nodes"]
    assert len({node["name"] for node in nodes}) == len(nodes) == NODES
    assert nodes[0]["total"] == sum(nodes[0]["scores"].values()) > 0
    (item,) = yaml.safe_load(explain("--node", "near", "-o", "yaml").stdout)["items"]
    assert (item["pod"], [node["name"] for node in item["nodes"]]) == ("default/huge", ["near"])


@pytest.mark.parametrize("args", [("missing",), ("huge", "--node", "missing")], ids=["pod", "node"])
def test_an_unknown_name_is_an_error(explain, args):
    result = explain(*args)
    assert (result.returncode, result.stdout) == (1, "")
    assert "missing" in result.stderr
