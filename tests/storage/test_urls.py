import sys

import pytest

from tests.storage.builders import refusal


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    "form",
    ["{name}", "{folder}/{name}", "~/{name}", "sqlite:///{name}", "sqlite:///{folder}/{name}"],
)
def test_paths_and_sqlite_urls_name_a_file(form, tmp_path, open_store):
    file = tmp_path.resolve() / "new" / "100% #é.db"
    store = open_store(form.format(folder=tmp_path, name="new/100% #é.db"))
    assert store.location == f"sqlite:///{file}"
    assert file.read_bytes().startswith(b"SQLite format 3")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "in-memory"),
        (":memory:", "in-memory"),
        ("sqlite://", "in-memory"),
        ("sqlite:///:memory:", "in-memory"),
        ("file::memory:?cache=shared", "not supported"),
        ("sqlite:///file:x?mode=memory&uri=true", "in-memory"),
        ("sqlite://x.db", "sqlite:///RELATIVE"),
        ("sqlite:///x.db?nolock=1", "no options"),
        ("mysql://me:hunter2@db/x", "'mysql' databases are not supported"),
        ("postgresql+asyncpg://me:hunter2@db/x", "not supported"),
        ("host=db password=hunter2", "neither as a URL nor as a path"),
        ("postgresql://me:x@hunter2@db/x", "%40"),
        ("postgresql://db/x?password=a@hunter2", "%40"),
        ("postgresql://me:hunter2/x", "malformed"),
        ("postgres:/me:hunter2@db", "malformed"),
    ],
)
def test_unusable_urls_are_refused_without_their_password(url, cause, tmp_path):
    message = refusal(url)
    assert cause in message
    assert "hunter2" not in message
    assert list(tmp_path.iterdir()) == []


def test_a_missing_driver_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "podyard[postgres]" in refusal(f"postgresql:///x?host={tmp_path}")
