"""A queue's page, the queues' bars on the front page, and the picture of the plan."""

import re
import time

import pytest

from podyard import Client
from tests.dashboard.samples import REASON, populate
from tests.support.builders import job, node, outage, pod, queue
from tests.support.dashboard import asker
from tests.support.processes import eventually


def whole(page):
    """A queue's page, unless a slow server has left out its past use or its first estimate."""
    return page["usage"] and page["line"][0]["start"] and page


def test_the_line_and_the_plan_show_each_token_only_its_own(site):
    site.serve("--http", "127.0.0.1:0")
    with Client(site.address, token=site.token) as client:
        populate(client)
        start = client.get_job("wide").status.estimated_start_time.seconds
    made = site.run("token", "create", "ann", "--role", "submitter", "--namespace", "red")
    admin, ann = asker(site, site.token), asker(site, made.stdout.strip())

    science = eventually(lambda: whole(admin("queue/science").json()))
    assert [each["name"] for each in science["line"]] == ["wide", "next", "huge"]
    assert science["line"][0]["start"] == start
    assert [each["name"] for each in science["owners"]] == ["admin"]
    assert [each["owner"] for each in science["usage"]["rows"]] == ["admin"]
    parent = admin("queue/all").json()
    assert [each["name"] for each in parent["line"]] == ["wide", "next", "huge"]
    assert [each["name"] for each in parent["children"]] == ["science"]
    science = eventually(lambda: (found := ann("queue/science").json())["usage"] and found)
    assert [(each["place"], each["name"]) for each in science["line"]] == [(3, "huge")]
    assert science["owners"] == science["usage"]["rows"] == []

    plan = admin("plan").json()
    assert [each["count"] for each in plan["rows"]] == [1, 1, 1, 119] and plan["total"] == 122
    running, reserved = plan["rows"][0]["spans"]
    assert (running["name"], reserved["name"]) == ("first", "wide")
    assert int(running["end"]) == int(reserved["start"]) == start
    spans = [span for each in ann("plan").json()["rows"] for span in each["spans"]]
    assert [each["what"] for each in spans] == ["outage"]

    assert admin("queue/absent").status_code == 404
    assert admin("plan?q=" + "n" * 254).status_code == 400
    assert asker(site)("plan").status_code == asker(site)("queue/science").status_code == 401


@pytest.mark.long
def test_from_the_front_page_to_a_queue_and_the_plan(site, page):
    from playwright.sync_api import expect

    site.serve("--http", "127.0.0.1:0")
    with Client(site.address, token=site.token) as client:
        populate(client)
    page.goto(site.run("dashboard").stdout.strip())
    small = page.locator("#shares tr", has_text="small")
    expect(small).to_contain_text("0.1 of 0.4 CPU")
    expect(small.locator(".bar i")).to_have_attribute("style", "width: 25%;")

    page.locator("#shares").get_by_role("link", name="science").click()
    detail = page.locator("#detail")
    expect(detail).to_contain_text("32 of 64 CPU")
    expect(page.locator(".line tbody tr").first).to_contain_text(re.compile(r"wide.*in \d+m"))

    expect(page.locator(".line")).to_contain_text("Only jobs get reservations and estimates")

    detail.get_by_role("link", name="all", exact=True).click()
    expect(detail).to_contain_text("32 of 8 CPU guaranteed")
    expect(detail).to_contain_text("use is counted in the queues below")

    detail.get_by_role("link", name="The plan").click()
    expect(detail).to_contain_text("Drawn: 122 of 122 nodes")
    page.get_by_label("Nodes to draw").fill("z-")
    page.keyboard.press("Enter")
    expect(page.locator(".lane .span")).to_have_text(["first", "wide", REASON])
    expect(page.locator("#notice")).to_be_hidden()
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.locator(".lane").get_by_role("link", name="wide").click()
    expect(page.locator("#detail h1")).to_contain_text("wide")


def test_a_large_reservation_does_not_hide_an_outage(site):
    site.serve("--http", "127.0.0.1:0")
    soon, hour = int(time.time()) + 86400, pod("", 4, active_deadline_seconds=3600)
    with Client(site.address, token=site.token) as client:
        client.register_nodes(node(f"n-{i}") for i in range(110))
        client.register_nodes([node("old", 1, outages=[outage(soon)])])
        client.submit_jobs([job(name, 110, hour, gang={}) for name in ("first", "second")])
        eventually(lambda: client.get_job("second").status.reserved_nodes)
    rows = asker(site, site.token)("plan").json()["rows"]
    kinds = [[span["what"] for span in row["spans"]] for row in rows]
    assert kinds == [["running", "reserved"]] * 99 + [["outage"]]


def populate_a_large_cluster(client):
    """On 2,000 nodes, queue `ml` is at its limit of 32 CPUs, and a gang has 150 nodes reserved."""
    soon = int(time.time()) + 4 * 3600
    client.register_nodes(node(f"gpu-{i:03}", 64, "512Gi", 8) for i in range(150))
    client.register_nodes(
        node(f"cpu-{i:04}", 64, outages=[outage(soon, soon + 3600, "firmware")] * (i < 200))
        for i in range(1850)
    )
    client.apply_objects(
        [
            queue("ml", limit=32, share_among_owners=True, usage_half_life_seconds=3600),
            queue("small", limit="400m"),
        ]
    )
    hour = {"active_deadline_seconds": 3600}
    client.submit([pod("tiny", "100m", "16Gi", queue="small")])
    client.submit_jobs([job("train", 4, pod("", 8, "4Gi", 8, queue="ml", **hour), gang={})])
    eventually(lambda: client.get_job("train").status.bound == 4)
    client.submit_jobs([job("giant", 150, pod("", 1, gpu=8, **hour), gang={})])
    eventually(lambda: client.get_job("giant").status.reserved_nodes)


@pytest.mark.long
def test_gangs_and_limits_on_2000_nodes_on_a_dark_phone(site, page):
    from playwright.sync_api import expect

    site.serve("--http", "127.0.0.1:0")
    with Client(site.address, token=site.token) as client:
        populate_a_large_cluster(client)
    page.set_viewport_size({"width": 375, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(site.run("dashboard").stdout.strip())
    expect(page.locator("#jobs")).to_contain_text("train")
    detail = page.locator("#detail")

    def visit(path, *texts):
        page.evaluate("path => { location.hash = path }", path)
        for text in texts:
            expect(detail).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 375

    visit("#/queue/small", "0.1 of 0.4 CPU", "16 GiB of")
    expect(detail.locator(".bar i").first).to_have_attribute("style", "width: 25%;")
    visit("#/queue/ml", "32 of 32 CPU", "32 of 1,200 GPU", "half-life of 60m")
    expect(detail.locator(".bar i.warn")).to_have_attribute("style", "width: 100%;")
    expect(detail.locator(".card", has_text="Owners")).to_contain_text("32 CPU, 16 GiB, 32 GPU")
    expect(detail.locator(".card", has_text="Past use")).to_contain_text("admin")
    visit("#/job/default/train", "all 4 start together", "8 CPU, 4 GiB, 8 GPU")
    visit("#/job/default/giant", "all 150 start together", "Estimated start", "gpu-000")

    visit("#/plan", "Drawn: 2,000 of 2,000 nodes")
    expect(detail.locator(".plan-row", has_text="firmware").last).to_contain_text("like it")
    detail.get_by_role("link", name="4h", exact=True).click()
    expect(detail).to_contain_text("over the next 4h")
    expect(detail.locator(".plan-row", has_text="train")).to_contain_text(["giant"] * 4)
    # As time passes a block moves, and is drawn anew. Many blocks link to the same job.
    reserved = detail.locator(".lane .move").nth(2)
    # In one step: `reserved.evaluate` takes two, and a refresh may replace the block between them.
    page.evaluate(
        """() => {
            const link = document.querySelectorAll("#detail .lane .move")[2];
            link.focus();
            link.title = "out of date";
        }"""
    )
    expect(reserved).to_have_attribute("title", re.compile("^Reserved"))
    expect(reserved).to_be_focused()
