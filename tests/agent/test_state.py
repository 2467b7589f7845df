"""The state folder and the logs in it."""

import contextlib
import stat
import sys

import pytest

from podyard import pod
from podyard.agent import Attempt
from podyard.v1.meta_pb2 import Position
from podyard_agent import logs, state_dir
from podyard_agent.errors import AgentError
from podyard_agent.logs import LogWriter, read_log
from podyard_agent.spec_builder import LaunchOptions, build_launch_spec
from podyard_agent.state_dir import StateDir
from podyard_agent.supervisor_client import launch


@contextlib.contextmanager
def opened(path, name="a"):
    with contextlib.closing(StateDir(path, name)) as state:
        state.open()
        yield state


def refusal(path, name="a"):
    with pytest.raises(AgentError) as raised, opened(path, name):
        pass
    return str(raised.value)


def run(state, uid, output):
    state.log(uid, 1).mkdir()
    with contextlib.closing(LogWriter(state.log(uid, 1))) as writer:
        writer.write(output)


def test_the_folder_is_private_and_keeps_the_instance_and_the_position(tmp_path):
    tmp_path.chmod(0o755)
    with opened(tmp_path) as first:
        first.save_position(Position(term="t", revision=5))
    with opened(tmp_path) as second:
        assert second.instance_id == first.instance_id
        assert second.position == Position(term="t", revision=5)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700


def test_the_folder_serves_one_agent_of_one_node(tmp_path):
    with opened(tmp_path):
        assert "another agent is using" in refusal(tmp_path)
    assert "belongs to node a, not b" in refusal(tmp_path, "b")


def test_a_folder_with_other_files_is_left_untouched(tmp_path):
    (tmp_path / "trash").mkdir()
    tmp_path.chmod(0o755)
    assert "not an agent's" in refusal(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["trash"]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_an_unusable_or_damaged_folder_is_named(tmp_path):
    (tmp_path / "identity.json").write_text("{")
    assert "identity.json is damaged" in refusal(tmp_path)
    assert "choose another with --state-dir" in refusal(tmp_path / "identity.json")


def test_an_attempt_that_a_crash_left_without_a_plan_can_start_afresh(tmp_path):
    with opened(tmp_path) as state:
        state.attempt("p", 1).path.mkdir()
    with opened(tmp_path) as state:
        assert state.recovered == []
        assert not state.attempt("p", 1).path.exists()


def test_an_attempt_whose_supervisor_never_came_up_can_start_afresh(tmp_path, monkeypatch):
    with opened(tmp_path) as state:
        for uid, python in (("ran", sys.executable), ("stillborn", "true")):
            monkeypatch.setattr(sys, "executable", python)
            folder = state.attempt(uid, 1)
            plan = build_launch_spec(
                Attempt(pod(command=["true"]), 1, None), tmp_path, LaunchOptions()
            )
            launch(plan | {"uid": uid}, folder, state.log(uid, 1)).wait()
    with opened(tmp_path) as state:
        assert [plan["uid"] for plan in state.recovered] == ["ran"]
        assert not state.attempt("stillborn", 1).path.exists()


def test_no_uid_names_a_path_outside_the_folder(tmp_path):
    assert StateDir(tmp_path, "a").log("../../x", 1).resolve().parent == tmp_path.resolve() / "logs"


@pytest.mark.parametrize(("limit", "value"), [("KEPT_LOGS", 2), ("KEPT_LOG_BYTES", 25)])
def test_the_oldest_logs_of_ended_attempts_make_room(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(state_dir, limit, value)
    with opened(tmp_path) as state:
        run(state, "p", bytes(10))
        state.forget("p", 1)
    with opened(tmp_path) as state:
        run(state, "live", bytes(100))
        for uid in "qr":
            run(state, uid, bytes(10))
            state.forget(uid, 1)
        state.empty_trash()
    assert sorted(path.parent.name for path in tmp_path.glob("*/*/*.log")) == [
        "live-1",
        "q-1",
        "r-1",
    ]


def test_offsets_count_from_the_first_byte_ever_written(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "SEGMENT_BYTES", 5)
    with contextlib.closing(LogWriter(tmp_path)) as writer:
        writer.write(b"abcdefg")
        writer.write(b"hijklmnopqrstuvwxyz")
    assert read_log(tmp_path, 0, 100) == (10, b"klmno", True)
    assert read_log(tmp_path, 21, 2) == (21, b"vw", True)
    assert read_log(tmp_path, 25, 100) == (25, b"z", False)
    assert read_log(tmp_path, 99, 100) == (99, b"", False)


def test_output_that_the_disk_refuses_leaves_a_gap(tmp_path):
    folder = tmp_path / "log"
    with contextlib.closing(LogWriter(folder)) as writer:
        writer.write(b"lost")
        folder.mkdir()
        writer.write(b"kept")
    assert read_log(folder, 0, 100) == (4, b"kept", False)
