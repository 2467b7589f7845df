import shutil
import sqlite3
import stat
import tracemalloc
from contextlib import closing

import pytest
import sqlalchemy as sa

from podyard_migrations import HEAD
from podyard_storage import election, schema
from podyard_storage.backups import back_up
from podyard_storage.errors import StoreError
from podyard_storage.maintenance import copy, mark_restored, restore, upgrade
from podyard_storage.migrate import migrate
from podyard_storage.records import (
    RESTORED,
    EventPage,
    HistoryRow,
    JobRow,
    ObjectRow,
    Receipt,
    TemplateRow,
    TokenRow,
)
from podyard_storage.sqlite import Sqlite
from podyard_storage.store import Store
from tests.storage.builders import connect, node, pod, refusal, sql, write
from tests.support.processes import eventually

AWKWARD = 'é "quoted" \\ {NULL}, \U0001f600'
HISTORY = ("podyard_state", "podyard_leader", "terms")


def fill(store):
    store.election.begin_term()
    store.tokens.add(TokenRow("ci", "digest", b"\0"))
    write(
        store,
        templates=[TemplateRow(1, bytes(range(256)))],
        new_pods=[pod(1, message=AWKWARD, backoff_until=0.1 + 0.2), pod(2**62, reason="NULL")],
        nodes=[node("a", data=b"needle in a row")],
        objects=[ObjectRow("Kind//a", b"", 1)],
        jobs=[JobRow("default/j", b"\0", 1, 2**40, "ann", "q", "Failed", 1e9)],
        last_job_number=2**40,
        history=[HistoryRow(2**40, "default", "ann", "q", "Failed", 1e9 / 7, b"\0")],
        scripts=[("ann/digest", b"\0\xff")],
        events=[EventPage(1, 1, 5.0, b"event")],
        receipts=[Receipt("key", "print", b"answer", 1e9 / 7)],
    )


def rows(url, but=()):
    with connect(url) as connection:
        return {
            name: connection.execute(sa.select(table).order_by(*table.primary_key)).all()
            for name, table in schema.metadata.tables.items()
            if name not in but
        }


def version(url):
    return sql(url, "SELECT version_num FROM alembic_version")[0][0]


def make_old(url):
    with connect(url) as connection:
        migrate(connection, url, "0001")
        connection.execute(sa.text("INSERT INTO nodes VALUES ('n', :d, :d, 1)"), {"d": b"d"})


def failure(call, *args, **options):
    with pytest.raises(StoreError) as caught:
        call(*args, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "backup.db"


@pytest.fixture
def backup(tmp_path, file):
    with closing(Store.open(str(tmp_path / "origin.db"))) as store:
        fill(store)
        back_up(store.location, file)
    return file


@pytest.fixture(params=["to-sqlite", "to-postgres"])
def target(request, tmp_path):
    if request.param == "to-sqlite":
        yield f"sqlite:///{tmp_path / 'target.db'}"
    else:
        with request.getfixturevalue("postgres_server").temporary_database() as url:
            yield url


def test_a_backup_of_a_live_database_is_restored_whole(store, database_url, file, target):
    fill(store)
    before = rows(database_url)
    assert back_up(database_url, file).revision == 1
    assert rows(database_url) == before
    restore(file, target)
    assert rows(target, but=HISTORY) == rows(database_url, but=HISTORY)
    with closing(Store.open(target)) as restored:
        *earlier, last = restored.terms()
    assert earlier == store.terms()
    assert (last.id.endswith(RESTORED), last.start) == (True, 1)
    assert last.id.split("-")[0] == earlier[0].id.split("-")[0]
    assert list(file.parent.iterdir()) == [file]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_backup_is_one_moment_although_commits_go_on(store, database_url, file, monkeypatch):
    fill(store)
    before, insert = rows(database_url), Sqlite.insert

    def insert_then_commit(database, *args):
        insert(database, *args)
        if database.location != store.location:
            next_id = store.position().revision + 1
            write(store, templates=[TemplateRow(next_id, b"")], new_pods=[pod(next_id)])

    monkeypatch.setattr(Sqlite, "insert", insert_then_commit)
    back_up(database_url, file)
    assert store.position().revision > 5
    assert rows(f"sqlite:///{file}") == before


def test_memory_does_not_grow_with_the_database(store, database_url, file):
    for id in range(48):
        write(store, templates=[TemplateRow(id, bytes([65 + id % 26]) * 2**20)])
    tracemalloc.start()
    try:
        back_up(database_url, file)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < file.stat().st_size * 0.6


def test_a_backup_replaces_only_a_backup_and_only_if_told(backup, tmp_path):
    origin, first = tmp_path / "origin.db", backup.read_bytes()
    assert "--force" in failure(back_up, str(origin), backup)
    assert backup.read_bytes() == first
    back_up(str(origin), backup, replace=True)
    assert backup.read_bytes() != first
    (tmp_path / "notes").write_text("mine")
    for other in (origin, tmp_path / "notes", tmp_path):
        assert "is not a backup" in failure(back_up, str(origin), other, replace=True)
    assert "cannot write" in failure(back_up, str(origin), tmp_path / "absent" / "file")


def test_a_failed_backup_leaves_nothing_and_keeps_the_earlier_one(backup, tmp_path):
    first = backup.read_bytes()
    sql(f"sqlite:///{tmp_path}/origin.db", "DROP TABLE tokens")
    message = failure(back_up, str(tmp_path / "origin.db"), backup, replace=True)
    assert "origin.db: no such table" in message
    assert "no file" in failure(back_up, str(backup.parent / "typo.db"), backup, replace=True)
    assert (list(backup.parent.iterdir()), backup.read_bytes()) == ([backup], first)


def test_an_older_database_is_backed_up_as_it_is_and_upgraded_by_a_restore(
    database_url, file, target
):
    make_old(database_url)
    back_up(database_url, file)
    assert restore(file, target).version == "0001"
    assert [version(url) for url in (database_url, f"sqlite:///{file}", target)] == [
        "0001",
        "0001",
        HEAD,
    ]
    assert sql(target, "SELECT name, registered FROM nodes") == [("n", b"d")]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:-5000]), "damaged"),
        (
            lambda file: file.write_bytes(file.read_bytes().replace(b"needle", b"noodle")),
            "checksum",
        ),
        (lambda file: file.write_text("PGDMP" * 100), "no database"),
        (lambda file: file.write_text(""), "no Podyard database"),
        (lambda file: file.unlink(), "no file"),
        (lambda file: sql(f"sqlite:///{file}", "DROP TABLE podyard_state"), "another program"),
        (
            lambda file: sql(f"sqlite:///{file}", "UPDATE alembic_version SET version_num = '9'"),
            "upgrade Podyard",
        ),
    ],
)
def test_a_bad_file_is_refused_before_the_target_is_touched(backup, tmp_path, spoil, cause):
    spoil(backup)
    assert cause in failure(restore, backup, str(tmp_path / "new" / "podyard.db"), replace=True)
    assert not (tmp_path / "new").exists()


def test_a_backup_that_has_been_served_is_an_ordinary_database(backup, tmp_path):
    with closing(Store.open(str(backup))) as store:
        write(store, new_pods=[pod(3)])
    assert restore(backup, str(tmp_path / "new.db")).revision == 2


def test_nothing_is_done_under_a_server_even_one_that_does_not_lead(
    store, database_url, backup, tmp_path
):
    before = rows(database_url)
    assert "in use" in failure(restore, backup, database_url, replace=True)
    assert "in use" in failure(mark_restored, database_url)
    assert "in use" in failure(copy, database_url, str(tmp_path / "new.db"))
    assert "in use" in failure(copy, str(tmp_path / "origin.db"), database_url, replace=True)
    assert upgrade(database_url).before == HEAD
    assert rows(database_url) == before
    store.close()
    assert restore(backup, database_url).revision == 1


def test_a_restore_replaces_everything_but_only_if_told(store, database_url, file):
    fill(store)
    back_up(database_url, file)
    write(store, new_pods=[pod(3)], deleted_nodes=["a"])
    store.tokens.remove("ci")
    store.close()
    sql(database_url, "CREATE VIEW mine AS SELECT name FROM active_q")
    before = rows(database_url)
    assert "--force" in failure(restore, file, database_url)
    assert rows(database_url) == before
    assert restore(file, database_url, replace=True).revived == ("ci",)
    assert rows(database_url, but=HISTORY) == rows(f"sqlite:///{file}", but=HISTORY)
    assert len(sql(database_url, "SELECT * FROM mine")) == 2


def test_a_restore_that_cannot_be_marked_changes_nothing(store, database_url, backup, monkeypatch):
    write(store, new_pods=[pod(3)])
    store.close()
    before = rows(database_url)
    monkeypatch.setattr(
        election, "begin_term", lambda c, restored: c.exec_driver_sql("SELECT absent")
    )
    assert "absent" in failure(restore, backup, database_url, replace=True)
    assert rows(database_url) == before


@pytest.mark.parametrize("left", [("", "-wal"), ("-wal",)], ids=["crashed", "removed"])
def test_no_stale_log_outlives_a_restore(backup, tmp_path, open_store, left):
    live = open_store(tmp_path / "live.db")
    live.election.begin_term()
    write(live, new_pods=[pod(3)])
    for suffix in left:
        shutil.copy(tmp_path / f"live.db{suffix}", tmp_path / f"dead.db{suffix}")
    restore(backup, str(tmp_path / "dead.db"), replace=True)
    assert not (tmp_path / "dead.db-wal").exists()
    assert [row.arrival for row in open_store(tmp_path / "dead.db").load_pods()] == [1, 2**62]


def test_a_backup_reads_a_crashed_servers_log_and_leaves_it_as_it_is(tmp_path, file, open_store):
    fill(open_store(tmp_path / "live.db"))
    dead = [shutil.copy(tmp_path / f"live.db{s}", tmp_path / f"dead.db{s}") for s in ("", "-wal")]
    before = [path.read_bytes() for path in dead]
    assert back_up(str(dead[0]), file).revision == 1
    assert [path.read_bytes() for path in dead] == before


def test_a_damaged_or_foreign_target_is_left_alone(backup, tmp_path):
    (tmp_path / "damaged.db").write_bytes(damaged := backup.read_bytes()[:9000])
    assert "move it aside" in failure(restore, backup, str(tmp_path / "damaged.db"), replace=True)
    assert (tmp_path / "damaged.db").read_bytes() == damaged
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE events (line)")
    assert "another program" in failure(restore, backup, str(tmp_path / "theirs.db"), replace=True)
    assert "both source and target" in failure(restore, backup, str(backup), replace=True)


def test_a_copy_keeps_the_id_the_terms_and_the_revision(store, database_url, target):
    store.election.try_acquire("gone:1", 3600, 0)
    fill(store)
    store.close()
    before = rows(database_url)
    copy(database_url, target)
    assert rows(target) == rows(database_url) == before
    assert "--force" in failure(copy, database_url, target)


def test_a_copy_onto_itself_is_refused_however_it_is_spelt(postgres_url):
    upgrade(postgres_url)
    respelt = f"{postgres_url}&connect_timeout=5"
    assert "both source and target" in failure(copy, postgres_url, respelt, replace=True)


def test_marking_needs_a_database_and_upgrades_it(database_url):
    assert "check the name" in failure(mark_restored, database_url)
    make_old(database_url)
    mark_restored(database_url)
    with closing(Store.open(database_url)) as store:
        assert store.position().term.endswith(RESTORED)


def test_an_upgrade_says_what_it_did_and_begins_no_term(database_url):
    make_old(database_url)
    assert upgrade(database_url)[1:] == ("0001", HEAD)
    assert upgrade(database_url)[1:] == (HEAD, HEAD)
    assert sql(database_url, "SELECT * FROM terms") == []


def test_the_schema_is_not_changed_under_an_older_replica(postgres_url, open_store):
    open_store(postgres_url)
    sql(postgres_url, "UPDATE alembic_version SET version_num = '0001'")
    assert "stop every replica" in failure(upgrade, postgres_url)
    assert "stop every replica" in refusal(postgres_url)


def test_a_replica_that_missed_an_upgrade_can_neither_lead_nor_read(postgres_url, open_store):
    store = open_store(postgres_url)
    term = store.election.try_acquire("a:1", 3600, 0).term
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    eventually(lambda: not sql(postgres_url, f"SELECT pg_terminate_backend(pid) {others}"))
    sql(postgres_url, "UPDATE alembic_version SET version_num = '9999'")
    for call in (
        store.position,
        store.election.begin_term,
        lambda: store.election.lease(term).renew(1, 0),
    ):
        assert "upgrade Podyard" in failure(call)
