"""Files as people write and save them."""

import io
import json
import sys
from pathlib import Path

import pytest
import yaml

from podyard.manifests import ManifestError, parse, read, to_dict

EXAMPLES = Path(__file__).parents[2] / "examples" / "manifests"
PODS = (EXAMPLES / "pods.yaml").read_text() + "  outputPath: résumé-😀.txt\n"
OBJECTS = [to_dict(pod) for pod in parse(PODS)]


def names(messages):
    return [message.metadata.name for message in messages]


def pod(name):
    return f"kind: Pod\nmetadata: {{name: {name}}}\n"


def failure(data):
    with pytest.raises(ManifestError) as caught:
        parse(data, source="f")
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_examples_say_what_their_text_says():
    cpu, gpu, prepare, train, _ = read(EXAMPLES, warn=len)
    assert dict(cpu.status.allocatable) == {"cpu": "15500m", "memory": "60Gi"}
    assert gpu.status.capacity["nvidia.com/gpu"] == "4"
    assert prepare.spec.containers[0].command == ["sh", "-c", "echo preparing shard $SHARD"]
    assert (train.spec.priority, train.spec.restart_policy) == (100, "OnFailure")


@pytest.mark.parametrize("text", [PODS, json.dumps(OBJECTS, indent=1)], ids=["yaml", "json"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_saving_a_file_another_way_changes_nothing(text, line_end, mark, encoding):
    assert parse((mark + text.replace("\n", line_end)).encode(encoding)) == parse(PODS)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t"),
        json.dumps({"kind": "PodList", "items": [o | {"kind": None} for o in OBJECTS]}),
        json.dumps({"kind": "List", "items": [{"kind": "List", "items": OBJECTS}]}),
        "\n".join(map(json.dumps, OBJECTS)),
        "\n---\n".join(json.dumps(o, ensure_ascii=False) for o in OBJECTS),
        "---\n# nothing\n---\n" + PODS + "...\n---\n",
        PODS.replace("---\n", "\ufeff---\n"),
    ],
    ids=["list", "typed", "nested", "jq", "json-documents", "empty-documents", "joined"],
)
def test_every_way_to_group_objects_gives_the_same(text):
    assert parse(text) == parse(PODS)


@pytest.mark.parametrize("path", sorted(EXAMPLES.rglob("*.yaml")), ids=lambda path: path.name)
def test_an_example_has_no_warning_and_survives_other_writers(path):
    warnings = []
    expected = read(path, warn=warnings.append)
    documents = list(yaml.safe_load_all(path.read_text()))
    for data in (
        yaml.safe_dump_all(documents, indent=4),
        yaml.safe_dump_all(documents, default_flow_style=True, width=20),
        yaml.safe_dump_all(documents, canonical=True),
        json.dumps(documents, indent=2).replace("\n", "\r\n").encode("utf-16"),
        yaml.safe_dump_all(map(to_dict, expected)),
    ):
        assert parse(data, warn=warnings.append) == expected
    assert expected
    assert warnings == []


def test_scalars_keep_their_source_text():
    words = ["1.10", "1:30", "129e6", "2024-01-01", "=", "yes", "010", "0x1F", "1_000", ".inf"]
    labels = "".join(f"    k{i}: {word}\n" for i, word in enumerate(words))
    (node,) = parse(f"kind: Node\nmetadata:\n  labels:\n{labels}    on: ~\n    null: 'null'\n")
    expected = {f"k{i}": word for i, word in enumerate(words)} | {"on": "", "null": "null"}
    assert dict(node.metadata.labels) == expected


@pytest.mark.parametrize("spelling", ["0.1", "129e6", "1E3", "12345678901234567891", "1.50"])
def test_a_bare_quantity_is_not_rounded_through_a_float(spelling):
    for text in (
        f"kind: Node\nstatus:\n  capacity:\n    memory: {spelling}",
        f'{{"kind": "Node", "status": {{"capacity": {{"memory": {spelling}}}}}}}',
    ):
        assert parse(text)[0].status.capacity["memory"] == spelling


def test_own_keys_win_over_merged_ones_and_earlier_sources_over_later():
    (node,) = parse("""
kind: Node
metadata:
  annotations: &a {x: a, y: a}
  labels:
    x: own
    <<: [*a, {y: b, z: b}]
""")
    assert dict(node.metadata.labels) == {"x": "own", "y": "a", "z": "b"}
    assert dict(node.metadata.annotations) == {"x": "a", "y": "a"}


def test_thousands_of_pods_may_share_one_anchor():
    spec = "{containers: [{args: [" + "argument, " * 100 + "]}]}"
    text = f"- {{kind: Pod, spec: &s {spec}}}\n" + "- {kind: Pod, spec: *s}\n" * 3000
    assert [len(p.spec.containers[0].args) for p in parse(text)] == [100] * 3001


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (
            "kind: Pod\nspec:\n  priority: 1\n  priority: 2",
            "f:4: the key 'priority' is already on line 3",
        ),
        (pod("a") + pod("b"), "f:3: the key 'kind' is already on line 1; put --- between"),
        (
            '{"a": [{"b": 1}, {"b": 1,\n"c": "}",\n"b": 2}]}',
            "f:3: the key 'b' is already on line 1",
        ),
        (BOMB, "aliases expand"),
        ("kind: List\nitems: &x [*x]", "f:2: the alias '*x' follows no complete anchor"),
        ("a: " + "[" * 200_000, "nested too deeply"),
        ("[" * 200_000, "nested too deeply"),
        ("[" * 50 + "]" * 50, "nested too deeply"),
        ("kind: Pod\nmetadata:\n\tname: a", "f:3: not valid YAML"),
        ("kind: Pod\nmetadata:\n\tname: a", "indent with spaces"),
        ("kind: Pod\nmetadata:\n  name: {{ .Values.name }}", "f:3: a key must be text"),
        ("kind: Pod\nspec: !!python/object:os.system {}", "f:2: the tag"),
        ("kind: Pod\nspec:\n  <<: 3", "f:3: << merges mappings"),
        ("kind: Pod\n# café".encode("latin-1"), "f:2: is not UTF-8 text"),
        ("kind: Pod\n# é\nspec: \x1b", "f:3: holds the control character '\\x1b'"),
        ("kind: \ud800", "is not valid Unicode"),
        ('{"kind": "Pod",\n"metadata": {"name": "\\ud800"}}', "f:2: metadata.name"),
        ('{"kind": "Pod"\n"spec": {}}', "f:2: not valid JSON"),
        ("```yaml\nkind: Pod\n```", "remove the Markdown fence"),
        ('// pods\n{"kind": "Pod"}', "remove the comment at the top"),
        ("kind:\xa0Pod\nspec: {}", "no-break spaces"),
        ("kind: \uff30od", "f:1: kind: expected a name such as Pod"),
        ("just words", "f:1: expected an object with apiVersion and kind"),
        ("kind: List\nitem: []", "f:2: item: unknown field; did you mean items?"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_file_is_refused_with_its_line(data, expected):
    assert expected in failure(data)


def test_an_error_in_json_has_the_line_of_its_field():
    text = json.dumps({"kind": "List", "items": OBJECTS}, indent=2).replace("limits", "limts")
    line = next(n for n, content in enumerate(text.splitlines(), 1) if "limts" in content)
    assert failure(text).startswith(
        f"f:{line}: items[1].spec.containers[0].resources.limts: unknown field"
    )


def test_a_folder_gives_its_manifests_by_name(tmp_path):
    for name in ("b.yml", "a.YAML", ".hidden.yaml", "notes.txt"):
        (tmp_path / name).write_text(pod(name))
    (tmp_path / "c.json").write_text('{"kind": "Pod", "metadata": {"name": "c"}}')
    (tmp_path / "inner").mkdir()
    warnings = []
    assert names(read(tmp_path, warn=warnings.append)) == ["a.YAML", "b.yml", "c"]
    assert [text.split(":")[0] for text in warnings] == [str(tmp_path / "inner")]


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pod("a").encode("utf-16"))))
    assert names(read("-")) == ["a"]


def test_a_path_with_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(ManifestError, match=r"gone\.yaml: No such file"):
        read(tmp_path / "gone.yaml")
    with pytest.raises(ManifestError, match=r"holds no \.json"):
        read(tmp_path)
