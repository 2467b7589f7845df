"""Reading a configuration from disk, and which profiles there are afterwards."""

import json
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
import yaml

from podyard.v1.objects_pb2 import Service
from podyard_service import explain_offline
from podyard_service.config import ConfigError, load_profiles
from tests.config.documents import HEAD, configuration, policy, refusal, warnings_of, weights
from tests.support.builders import node, pod
from tests.support.world import World

EXAMPLES = Path(__file__).parents[2] / "examples" / "config"
BUILT_IN = {"default-scheduler", "classic", "binpack", "gpu-pack"}
TEXT = """\
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      score:
        enabled:
          - name: ImageLocality
            weight: 7
"""


def test_the_built_in_profiles_stay_unless_a_file_redefines_them():
    assert set(load_profiles()) == BUILT_IN
    profiles = load_profiles(HEAD | {"profiles": [{"schedulerName": n} for n in ("a", "classic")]})
    assert set(profiles) == {*BUILT_IN, "a"}
    assert profiles["classic"].filters[0].name == "NodeUnschedulable"


def test_binpack_fills_a_node_where_the_default_spreads():
    for name, used in (("binpack", 1), ("default-scheduler", 2)):
        world = World()
        world.add(node("a"), node("b"))
        world.submit(*(pod(f"p{i}", 1, "4Gi", scheduler_name=name) for i in range(4)))
        assert len({where for _, where in world.binds}) == used


def test_a_server_with_no_file_imports_no_reader():
    code = """if True:
        import sys
        from podyard_service.config import load_profiles
        load_profiles()
        print([name for name in sys.modules if name.startswith(("yaml", "podyard.manifests"))])
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        f"---\n{TEXT}---\n".replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        json.dumps(yaml.safe_load(TEXT), indent="\t").encode(),
    ],
    ids=["yaml", "windows", "utf-16", "json"],
)
def test_any_saving_of_a_file_reads_alike(tmp_path, data):
    (path := tmp_path / "config").write_bytes(data)
    assert weights(path)["ImageLocality"] == weights(str(path))["ImageLocality"] == 7


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TEXT.replace("weight", "wieght"), ":8: profiles[0].plugins.score.enabled[0].wieght: unk"),
        (TEXT.replace("Locality", "Locale"), ":7: profiles[0].plugins.score.enabled[0].name: no "),
        (TEXT.replace("v1", "v1beta1"), ":1: apiVersion: "),
        (TEXT.replace("kind: Kube", "kind: Cube"), "did you mean KubeSchedulerConfiguration?"),
        (TEXT + "profiles: []\n", ":9: "),
        (f"{TEXT}---\n{TEXT}", ": holds 2 documents"),
        ("", ": holds 0 documents"),
        ("- a\n", "expected a mapping"),
        ("a: [\n", ":2: "),
        ("[" * 5000, "too deeply"),
    ],
    ids=range(10),
)
def test_a_fault_is_put_down_to_its_file_and_line(tmp_path, text, expected):
    (path := tmp_path / "config.yaml").write_text(text)
    assert refusal(path).startswith(str(path))
    assert expected in refusal(path)


def test_a_path_that_is_no_file_is_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.yaml")
    assert "Is a directory" in refusal(tmp_path)


def test_settings_with_no_effect_make_one_logged_warning(caplog):
    idle = {"leaderElection": {"leaderElect": False}, "percentageOfNodesToScore": 5}
    load_profiles(configuration(DefaultPreemption={"minCandidateNodesAbsolute": 3}) | idle)
    (line,) = caplog.messages
    assert all(name in line for name in (*idle, "minCandidateNodesAbsolute"))
    assert not warnings_of(HEAD | {"percentageOfNodesToScore": 100})


def test_profiles_cannot_hide_under_an_ignored_setting():
    assert "leaderElection.profiles: unknown" in refusal(
        HEAD | {"leaderElection": {"profiles": []}}
    )


@pytest.mark.parametrize("path", [*EXAMPLES.iterdir()], ids=lambda path: path.name)
def test_no_damage_to_a_file_raises_anything_but_a_config_error(path):
    junk = [
        None,
        "",
        "*",
        -1,
        2**70,
        1.5,
        True,
        [],
        [None],
        [[]],
        {},
        {"name": {}},
        {1: 2},
        "\ud800",
    ]
    rng, refused = Random(1), 0
    original = json.dumps(yaml.safe_load(path.read_text()))
    for _ in range(400):
        parent = document = json.loads(original)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or rng.random() < 0.15:
                break
            parent = parent[key]
        parent[key] = rng.choice(junk)
        try:
            load_profiles(document, warn=lambda text: None)
        except ConfigError:
            refused += 1
    assert refused > 200


def test_the_example_profiles_do_what_they_say():
    world = World(config=EXAMPLES / "profiles.yaml")
    world.add(node("plain", 1), *(node(n, gpu=2, labels={"pool": "gpu"}) for n in ("a", "b")))
    world.submit(pod("web", 1), *(pod(n, 1, gpu=1, scheduler_name="gpu") for n in ("x", "y")))
    assert world.where("web") == "plain"
    assert world.where("x") == world.where("y")
    world.submit(pod("late", 1, node_name="plain", priority=9, scheduler_name="patient"))
    assert not world.evicts and not world["late"].node


def test_the_example_policy_does_what_it_says():
    world = World(config=EXAMPLES / "policy.yaml")
    world.add(*(node(f"{r}{i}", labels={"region": r, "rack": r + i}) for r in "ab" for i in "12"))
    world.add(node("old", 64, labels={"retiring": ""}))
    world.apply(Service(metadata={"name": "web"}, spec={"selector": {"app": "web"}}))
    world.submit(*(pod(f"p{i}", labels={"app": "web"}) for i in range(2)))
    assert sorted(where for _, where in world.binds) in (["a1", "a2"], ["b1", "b2"])


def test_a_dump_s_nominee_counts_only_if_the_same_scheduler_would_know_it():
    def manifest(name, scheduler, **status):
        containers = [{"name": "main", "resources": {"requests": {"cpu": 1}}}]
        spec = {"schedulerName": scheduler, "containers": containers}
        identity = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
        return identity | {"spec": spec, "status": status}

    def feasible(nominee, subject, config):
        only = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}
        objects = [
            only | {"status": {"allocatable": {"cpu": 1}}},
            manifest("held", nominee, nominatedNodeName="a"),
        ]
        return explain_offline(objects, manifest("new", subject), config).feasible

    batch = HEAD | {"profiles": [{"schedulerName": "batch"}]}
    assert feasible("default-scheduler", "batch", batch) == ["a"]
    assert feasible("batch", "default-scheduler", None) == ["a"]
    assert feasible("batch", "batch", batch) == []
    assert feasible("default-scheduler", "default-scheduler", batch) == []
    assert feasible("default-scheduler", "classic", policy()) == []
