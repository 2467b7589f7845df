"""Input that is too large, or that never ends, is refused with the name of the limit."""

import asyncio
import io
import json
import socket

import pytest

import podyard
from podyard import manifests
from podyard._internal.limits import MAX_MANIFEST_BYTES, read_stream
from tests.sdk.scripted import Recorder


@pytest.fixture
def nowhere():
    """An address at which nothing listens, so that no refusal can come from a server."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_a_manifest_of_40_mb_is_refused_before_anything_is_sent(shell):
    small, large = (
        {"kind": "Pod", "metadata": {"name": name, "annotations": {"a": "x" * size}}}
        for name, size in (("small", 1), ("large", 40_000_000))
    )
    problem = shell.error("apply", "-f", "-", input=json.dumps([small, large]))
    assert "pod/large: it has 38.1 MiB, and the limits are 512 KiB for an object" in problem
    assert shell.pods() == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("apply -f /dev/zero", "limit of 256 MiB; split it"),
        ("serve --listen 127.0.0.1:0 --config /dev/zero", "limit of 16 MiB"),
        ("serve --listen 127.0.0.1:0 --tls-cert /dev/zero --tls-key /dev/zero", "limit of 16 MiB"),
        ("get pods --ca-file /dev/zero", "limit of 16 MiB"),
        ("simulate --swf /dev/zero", "neither text nor gzip"),
        pytest.param("explain -f /dev/zero", "limit of 1024 MiB", marks=pytest.mark.long),
        pytest.param(
            "simulate --nodes /dev/zero --pods /dev/zero",
            "limit of 1024 MiB",
            marks=pytest.mark.long,
        ),
    ],
)
def test_a_file_without_an_end_is_refused(site, nowhere, line, expected):
    result = site.run("--server", nowhere, *line.split())
    assert result.returncode == 1
    assert "/dev/zero" in result.stderr
    assert expected in result.stderr


def test_a_log_with_an_endless_line_is_refused(site):
    (site.folder / "log.swf").write_text("1 " * 2**20)
    assert (
        "log.swf:1: the line reaches the limit" in site.run("simulate", "--swf", "log.swf").stderr
    )


def test_standard_input_and_a_folders_files_have_the_limit_too(tmp_path, monkeypatch):
    path = tmp_path / "large.yaml"
    with path.open("w") as file:
        file.truncate(MAX_MANIFEST_BYTES + 1)
    with pytest.raises(manifests.ManifestError, match=r"large\.yaml: .* limit of 256 MiB"):
        manifests.read(tmp_path)
    with path.open() as file:
        monkeypatch.setattr("sys.stdin", file)
        with pytest.raises(manifests.ManifestError, match=r"<stdin>: .* limit of 256 MiB"):
            manifests.read("-")


def test_a_file_at_its_limit_is_read_whole():
    data = bytes(range(256)) * 10_000
    assert read_stream(io.BytesIO(data), len(data), "f") == data
    with pytest.raises(OSError, match="larger than the limit"):
        read_stream(io.BytesIO(data), len(data) - 1, "f")


def test_the_sdk_refuses_a_request_above_the_servers_limit(nowhere):
    notes = {"a": "x" * 400_000}
    pods = [podyard.pod(annotations=notes)] * 100
    nodes = [podyard.node(f"n{n}", annotations=notes) for n in range(100)]
    with podyard.Client(nowhere, token="t") as client:
        for call in (
            lambda: client.submit(pods),
            lambda: client.register_nodes(nodes),
            lambda: client.watch(names=[notes["a"]] * 100),
            lambda: asyncio.run(Recorder(nodes, server=nowhere, token="t").run()),
        ):
            with pytest.raises(podyard.ResourceExhausted, match=r"38\.\d MiB, .* is 32 MiB"):
                call()
