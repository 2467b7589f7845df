import sys

import pytest

from podyard_storage.postgres_url import parse_url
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
        ("postgresql://me:hunter2,a/x", "malformed"),
        ("postgresql://me:hunter2@[::1/x", "malformed"),
        ("postgresql://me:hunter2@a%zz/x", "malformed"),
        ("postgresql://me:hunter2%00@db/x", "malformed"),
        ("postgresql://me:hunter2\udcff@db/x", "malformed"),
        ("postgresql://me:a?hunter2@db/x", "malformed"),
        ("postgresql://db/x?password=a&hunter2=b", "malformed"),
        ("postgresql://me:hunter2@db/x?colour=red", "'colour'"),
    ],
)
def test_unusable_urls_are_refused_without_their_password(url, cause, tmp_path):
    message = refusal(url)
    assert cause in message
    assert "hunter2" not in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("rest", "parameters"),
    [
        ("", {}),
        ("u@a:1,b:2/d", {"user": "u", "host": "a,b", "port": "1,2", "dbname": "d"}),
        ("[::1]:1,b", {"host": "::1,b", "port": "1,"}),
        ("%2Frun%2Fpg:1/d", {"host": "/run/pg", "port": "1", "dbname": "d"}),
        ("/d?host=/run/pg&sslmode=", {"host": "/run/pg", "dbname": "d"}),
        ("?host=a,b&port=1,2", {"host": "a,b", "port": "1,2"}),
        ("?host=::1", {"host": "::1"}),
        ("u%40x:hunter2%40@a", {"user": "u@x", "password": "hunter2@", "host": "a"}),
        # libpq alone would refuse or misread the rest, which 0.1.0 accepts.
        ("u:hunter2/ #:100%@a", {"user": "u", "password": "hunter2/ #:100%", "host": "a"}),
        ("?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("?host=a&host=b", {"host": "a,b"}),
        ("?host=a:1", {"host": "a", "port": "1"}),
        ("a/my db?options=-c+x=y", {"host": "a", "dbname": "my db", "options": "-c x=y"}),
    ],
)
def test_a_postgresql_url_gives_libpqs_parameters_and_a_location_with_no_password(rest, parameters):
    url = parse_url(f"postgresql://{rest}")
    assert url.parameters == parameters
    assert "hunter2" not in url.location
    public = {name: value for name, value in parameters.items() if name != "password"}
    assert parse_url(url.location) == (public, url.location)


def test_a_missing_driver_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "podyard[postgres]" in refusal(f"postgresql:///x?host={tmp_path}")
