"""What one page of a list may cost, and that its pages together miss nothing."""

import asyncio
from contextlib import closing

import pytest

from podyard.v1.node_pb2 import Node
from podyard.v1.token_service_pb2 import ROLE_VIEWER, Token
from podyard_service.api.access.auth import Caller
from podyard_service.loop.pacing import Pacer
from podyard_service.web.dashboard import list_sources, task_counts
from podyard_service.web.dashboard.list_filters import Filters
from podyard_service.web.dashboard.list_sources import Jobs, Nodes, Pods
from podyard_service.web.dashboard.scan import Bounds, scan
from podyard_storage import reader
from podyard_storage.records import JobRow, TemplateRow
from podyard_storage.store import Store
from tests.storage import builders as rows
from tests.support.builders import job

RARE = (97, 52, 51, 3)
ONE_STEP = Bounds(size=3, seconds=0)
VIEWER = Caller(Token(name="viewer", role=ROLE_VIEWER))


def name(number):
    return f"{'rare' if number in RARE else 'usual'}-{number:03}"


def job_row(number):
    message = job(name(number), display_name=f"The {name(number).upper()} one")
    message.status.number = number
    return JobRow(f"default/{name(number)}", message.SerializeToString(), 1, number)


def node_row(number):
    message = Node(metadata={"name": f"n-{number:03}"}, spec={"unschedulable": number in RARE})
    return rows.node(message.metadata.name, message.SerializeToString())


@pytest.fixture
def pages(database_url, monkeypatch):
    """Gives all pages of a list of 100 rows, of which one step looks at ten."""
    monkeypatch.setattr(list_sources, "_WINDOW", 10)
    monkeypatch.setattr(list_sources, "_PARSED_AT_A_TIME", 10)

    def pages(kind, bounds, **filters):
        found = []
        while not found or found[-1]["next"]:
            asked = Filters(**filters, page=found[-1]["next"] if found else "")
            source = kind(store, Pacer(), asked, *(() if kind is Nodes else (VIEWER, [])))
            found.append(asyncio.run(scan(source, bounds)))
        return found

    with closing(Store.open(database_url)) as store:
        store.election.begin_term()
        numbers = range(1, 101)
        rows.write(
            store,
            templates=[TemplateRow(1, b"")],
            new_pods=[rows.pod(1000 * number, name=name(number)) for number in numbers],
            jobs=list(map(job_row, numbers)),
            nodes=list(map(node_row, numbers)),
        )
        yield pages


def numbers_in(found):
    return [int(row["name"][-3:]) for page in found for row in page["rows"]]


def test_a_page_that_is_out_of_time_says_so_and_the_next_goes_on(pages):
    for kind, filters in ((Pods, "q"), (Jobs, "q"), (Jobs, "display_name")):
        found = pages(kind, ONE_STEP, **{filters: "rare"})
        assert numbers_in(found) == list(RARE) and len(found) in (10, 11)
        assert all(page["outOfTime"] and not page["isExact"] for page in found[:-1])
        assert not found[-1]["outOfTime"]
    found = pages(Nodes, ONE_STEP, state="cordoned")
    assert numbers_in(found) == sorted(RARE) and len(found) == 11


def test_counting_stops_at_its_limit(pages):
    for kind in (Pods, Jobs, Nodes):
        for most, expected in ((99, (99, False)), (100, (100, True))):
            first, second = pages(kind, Bounds(most_counted=most, seconds=600))
            assert (first["total"], first["isExact"]) == expected and not first["outOfTime"]
            assert sorted(numbers_in([first, second])) == list(range(1, 101))


def test_rows_too_large_for_one_read_shorten_a_page_and_none_is_lost(pages, monkeypatch):
    monkeypatch.setattr(reader, "_PAGE_BYTES", 1)
    bounds = Bounds(seconds=600)
    assert numbers_in(pages(Jobs, bounds, display_name="rare")) == list(RARE)
    assert numbers_in(pages(Nodes, bounds, state="cordoned")) == sorted(RARE)


def test_a_jobs_pods_are_counted_only_while_the_page_can_afford_it(database_url, monkeypatch):
    monkeypatch.setattr(task_counts, "_PODS_EXAMINED", 100)
    arrivals = {"newest": 1000, "new": 940, "next": 930}
    jobs = []
    for job_name, arrival in arrivals.items():
        jobs.append(message := job(job_name))
        message.metadata.namespace = "default"
        message.status.arrival, message.status.bound = arrival, 1
    with closing(Store.open(database_url)) as store:
        store.election.begin_term()
        pods = [rows.pod(n, namespace="default", job_name=each) for each, n in arrivals.items()]
        rows.write(store, templates=[TemplateRow(1, b"")], new_pods=pods)
        assert task_counts.exact_lists(store, jobs) == [{"placed": ""}, {"placed": ""}, {}]
