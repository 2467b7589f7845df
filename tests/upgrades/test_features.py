"""GetServerInfo, the agents' versions, and the table of features."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

import podyard
from podyard._internal.release import AGENT_FEATURES, FEATURES
from podyard_service.server import SERVICES
from tests.support.builders import node
from tests.support.wire import Wire, failure

ROOT = Path(__file__).parents[2]
VERSION = metadata.version("podyard")


def released_fields():
    contract = FileDescriptorSet.FromString(
        (ROOT / "tests/fixtures/0.1.0/contract.binpb").read_bytes()
    )
    messages = (message for file in contract.file for message in file.message_type)
    return {f"{message.name}.{field.name}" for message in messages for field in message.field}


def test_every_field_that_an_old_server_would_refuse_belongs_to_a_feature():
    released, added = released_fields(), set()
    # An agent's own messages are exempt from the refusal, and so is what only a server writes.
    seen = {"Attempt", "JobStatus", "QueueStatus"}
    services = [each for each in SERVICES if each.name != "AgentService"]
    messages = [method.input_type for service in services for method in service.methods]
    # A call that an old server lacks is refused as such.
    seen |= {each.name for each in messages if f"{each.name}." not in "".join(released)}
    for message in messages:
        if message.name not in seen and not message.GetOptions().map_entry:
            seen.add(message.name)
            for field in message.fields:
                if (name := f"{message.name}.{field.name}") not in released:
                    added.add(name)
                elif field.message_type:
                    messages.append(field.message_type)
    named = {field for fields in FEATURES.values() for field in fields}
    assert added == named, "update FEATURES in clients/podyard/_internal/release.py"


def test_the_manual_describes_every_feature():
    section = (ROOT / "docs/operations.md").read_text().partition("| Feature |")[2]
    described = re.findall(r"^\| `([a-z-]+)` \|", section.partition("\n\n")[0], re.MULTILINE)
    assert described == sorted(FEATURES)
    assert set(AGENT_FEATURES) <= set(described)


def test_the_command_shows_the_servers_version_leader_and_features(shared_site):
    address = shared_site.address
    own, header, row = shared_site.run("version").stdout.splitlines()
    assert (own, header.split()) == (
        f"podyard {VERSION}",
        ["SERVER", "VERSION", "LEADER", "FEATURES"],
    )
    assert row.split(maxsplit=3) == [address, VERSION, address, ", ".join(sorted(FEATURES))]


@pytest.fixture
def stranger():
    """The address of a gRPC server that is not Podyard's."""
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}"
        server.stop(None)


def test_a_server_that_fails_hides_no_other_and_passes_for_no_release(shared_site, stranger):
    result = shared_site.run("version", "-o", "json", "-s", f"{stranger},{shared_site.address}")
    assert result.returncode == 1
    assert stranger in result.stderr
    (shown,) = json.loads(result.stdout)["servers"]
    assert (shown["address"], shown["version"]) == (shared_site.address, VERSION)


def test_a_node_shows_the_version_that_its_agent_stated_last(site):
    def shown():
        header, *rows = map(str.split, site.run("get", "nodes", "-o", "wide").stdout.splitlines())
        return {row[0]: row[header.index("VERSION")] for row in rows}

    site.serve()
    wire = Wire(site)
    claimed = node("bare")
    claimed.status.agent_version = "9"
    wire.register(claimed)
    wire.subscribe(nodes=[node("n")], version="1.0 beta")
    with podyard.Client(site.address, token=site.token) as client:
        client.cordon("n")
    site.kill(site.server)
    site.serve()
    assert shown() == {"bare": "<none>", "n": "1.0_beta"}

    wire = Wire(site)
    wire.subscribe(nodes=[node("n")])
    assert shown()["n"] == "<unknown>"
    assert "hello.version" in failure(
        "INVALID_ARGUMENT", wire.subscribe, nodes=[node("n")], version="1" * 129
    )
