import contextlib
import re
import shutil

import pytest

from podyard import PodyardError
from podyard.v1.pod_pb2 import CAUSE_NODE_LOST
from podyard_migrations import HEAD
from tests.agent.yard import GATE, Yard, alive
from tests.support.processes import eventually


@pytest.fixture
def yard(tmp_path):
    with contextlib.closing(Yard(tmp_path)) as yard:
        yield yard


def ok(site, *args):
    result = site.run("db", *args)
    assert result.returncode == 0, result.stderr
    return result


def error(site, *args):
    result = site.run("db", *args)
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert re.fullmatch(r"error: (?!unexpected).*\n", result.stderr), result.stderr
    return result.stderr


def stop(server):
    server.terminate()
    assert server.wait(30) == 0


def start_gated(yard, name, **options):
    """Returns the pod's shell. A second start would add a line to its pid file."""
    yard.submit(name, f"echo $$ >> {name}.pid; {GATE}", **options)
    yard.running(name)
    return yard.process(f"{name}.pid")


def test_after_a_copy_to_postgresql_pods_and_watches_go_on(yard, postgres_url):
    server = yard.serve()
    yard.agent("a")
    watch = yard.client.watch(kinds=["Pod", "Node"])
    first = watch.position.revision + 1
    shell = start_gated(yard, "train")
    stop(server)
    assert "copied to postgresql://" in ok(yard, "copy", postgres_url).stdout
    (yard.home / "podyard.db").unlink()
    yard.serve("--db", postgres_url)

    yard.submit("next", "true")
    assert yard.ended("next").exit_code == 0
    assert alive(shell)
    yard.release("train")
    attempt = yard.ended("train")
    assert (attempt.number, attempt.exit_code) == (1, 0)
    assert yard.line("train.pid") == str(shell.pid)
    for revision in range(first, yard.client.get_pod("train").metadata.revision + 1):
        event = next(watch)
        assert getattr(event, event.WhichOneof("object")).metadata.revision == revision
    assert event.pod.status.phase == "Succeeded"


def test_an_agent_that_has_seen_later_history_joins_after_a_restore(yard, database_url):
    db = ("--db", database_url)
    server = yard.serve(*db)
    yard.agent("a")
    kept = start_gated(yard, "kept")
    start_gated(yard, "done", requeue="Never")
    assert "at revision" in ok(yard, "backup", "backup.db", *db).stdout
    yard.release("done")
    yard.ended("done")
    later = start_gated(yard, "later")
    assert "in use" in error(yard, "restore", "backup.db", "--force", *db)
    stop(server)
    assert "tokens revoked" in ok(yard, "restore", "backup.db", "--force", *db).stderr
    yard.serve(*db)

    eventually(lambda: not alive(later))
    with pytest.raises(PodyardError, match="not found"):
        yard.client.get_pod("later")
    assert yard.ended("done").cause == CAUSE_NODE_LOST
    assert yard.line("done.pid").isdigit()
    assert alive(kept)
    yard.release("kept")
    assert (yard.ended("kept").number, yard.ended("kept").exit_code) == (1, 0)


def test_a_file_that_was_put_back_by_hand_is_refused_until_it_is_marked(yard):
    server = yard.serve()
    agent = yard.agent("a")
    ok(yard, "backup", "backup.db")
    later = start_gated(yard, "later")
    stop(server)
    shutil.copy(yard.folder / "backup.db", yard.home / "podyard.db")
    server = yard.serve()
    eventually(lambda: "podyard db restore" in agent.log.read_text())
    assert alive(later)

    stop(server)
    ok(yard, "mark-restored")
    yard.serve()
    eventually(lambda: not alive(later))


def test_no_password_is_printed(site, postgres_url):
    url = postgres_url.replace("podyard@", "podyard:hunter2@") + "&password=hunter2"
    upgraded = ok(site, "upgrade", "--db", url).stdout
    assert upgraded.startswith(f"created schema {HEAD} in postgresql://")
    absent = url.replace("/test_", "/absent_")
    failures = [
        error(site, "backup", "backup.db", "--db", absent),
        error(site, "backup", url),
        error(site, "copy", absent, "--db", url),
    ]
    assert "hunter2" not in "".join([upgraded, *failures])


def test_a_missing_database_is_not_created(site):
    assert "--db" in error(site, "upgrade", "--db", "")
    assert "podyard.db" in error(site, "backup", "backup.db")
    assert not site.home.exists()
