"""The lists, the search, and the way to them from the front page."""

import pytest

from podyard import Client
from tests.dashboard.samples import HOST
from tests.support.builders import exited, job, node, pod, queue
from tests.support.dashboard import asker
from tests.support.processes import eventually


def populate(client):
    client.register_nodes(node(HOST.format(i), 1) for i in (170, 171))
    client.update_node(
        HOST.format(171), set_conditions=[{"type": "DiskPressure", "status": "True"}]
    )
    client.submit_jobs([job("broken")])
    eventually(lambda: list(client.list_pods(node_name=HOST.format(170))))
    client.report_status([exited(client.get_pod("broken-0").metadata.uid, code=1)])
    client.submit_jobs([job(f"wide-{99 - i}", 1, pod("", 9)) for i in range(55)])
    client.submit([pod("red-one", 9, namespace="red"), pod("blue-one", 9, namespace="blue")])
    eventually(lambda: len(list(client.list_pods())) == 58)


def names(found):
    return [row["name"] for row in found["rows"]]


def searched(ask, text):
    """The names found, by the list and the filter that found them."""
    sections = ask(f"search?q={text}").json()["sections"]
    return {(each["kind"], *each["filters"]): names(each) for each in sections if each["rows"]}


def test_a_follower_filters_pages_and_searches(site, start_replicas):
    follower = start_replicas("--insecure")
    with Client(site.address) as client:
        populate(client)
    ask = asker(follower)
    first = ask("jobs?q=IDE-").json()
    second = ask(f"jobs?q=IDE-&page={first['next']}").json()
    assert (first["total"], second["next"]) == (55, "")
    assert names(first) + names(second) == [f"wide-{i}" for i in range(45, 100)]
    assert names(ask("pods?state=failed&job=broken").json()) == ["broken-0"]
    assert searched(ask, "red/on") == {("pods", "q"): ["red-one"]}
    for text in ("%25", "_", "!", "a b/c"):
        assert searched(ask, text) == {}
    assert ask("search?q=%20").json()["sections"] == []
    assert searched(ask, "default") == {("queues", "q"): ["default"]}
    (pressed,) = ask("nodes?state=pressure").json()["rows"]
    assert (pressed["name"], pressed["states"]) == (HOST.format(171), ["DiskPressure"])
    assert [each["name"] for each in ask("overview").json()["failures"]] == ["broken"]
    for path in (
        "pods?state=odd",
        "jobs?page=x",
        "jobs?number=1e3",
        "pods?queue=A",
        "nodes?q=%00",
        "queues?state=odd",
        "nodes?owner=zz",
        "nodes?q=x/on",
        "jobs?node=one",
        "pods?number=1",
        f"search?q={'x' * 2000}",
    ):
        assert ask(path).status_code == 400


def test_a_submitter_finds_only_its_own_namespaces(site):
    site.serve("--http", "127.0.0.1:0")
    with Client(site.address, token=site.token) as client:
        populate(client)
        assert names(asker(site, site.token)("pods?q=-one").json()) == ["blue-one", "red-one"]
        for name, namespaces in (("one", ["red"]), ("two", ["red", "green"])):
            ask = asker(site, client.create_token(name, "submitter", namespaces=namespaces).secret)
            found = ask("pods").json()
            assert (names(found), found["total"], found["isExact"]) == (["red-one"], 1, True)
            assert searched(ask, "one") == {("pods", "q"): ["red-one"]}
            assert searched(ask, "blue/one") == {}
            assert names(ask("jobs?number=1").json()) == []
            assert names(ask("jobs").json()) == ask("overview").json()["failures"] == []
            assert names(ask("queues").json()) == ["default"]
            assert ask("queue/default").status_code == 200
            assert ask("pods?namespace=blue").status_code == 403
    assert asker(site)("search?q=one").status_code == 401


def test_the_search_finds_queues_and_the_display_names_and_numbers_of_jobs(site):
    site.serve("--http", "127.0.0.1:0")
    ask = asker(site, site.token)
    with Client(site.address, token=site.token) as client:
        client.apply_objects([queue("genomics")])
        client.submit_jobs([job("first", 500, display_name="Géno I/O"), job("second")])
    assert searched(ask, "NOMIC") == {("queues", "q"): ["genomics"]}
    assert searched(ask, "GÉNO i/o") == {("jobs", "display_name"): ["first"]}
    for text, name in (("1", "first"), ("%23500", "first"), ("501", "second")):
        assert searched(ask, text) == {("jobs", "number"): [name]}
    assert searched(ask, "502") == searched(ask, "9" * 30) == {}


def test_pages_and_lists_give_real_states(site):
    site.serve("--http", "127.0.0.1:0")
    ask = asker(site, site.token)
    with Client(site.address, token=site.token) as client:
        client.register_nodes([node("one", 3)])
        client.submit_jobs([job(name, 5, pod("", 1)) for name in ("array", "dropped")])
        eventually(lambda: client.get_job("array").status.bound == 3)
        client.cancel_job("dropped")
        eventually(lambda: client.get_job("dropped").status.phase == "Failed")
        listed = {row["name"]: row["state"] for row in ask("jobs").json()["rows"]}
        assert listed == {"array": "Running", "dropped": "Cancelled"}
        assert ask("job/default/dropped").json()["state"] == "Cancelled"
        assert ask("overview").json()["failures"] == []
        assert names(ask("jobs?state=failed").json()) == []
        assert names(ask("jobs?state=cancelled").json()) == ["dropped"]
        client.submit([pod("unwanted", 9)])
        client.cancel("unwanted")
        assert names(ask("pods?state=failed").json()) == []
        assert names(ask("pods?state=cancelled&q=unw").json()) == ["unwanted"]
        client.update_job("array", held=True)
        assert names(ask("jobs?state=held").json()) == ["array"]
        assert ask("job/default/array").json()["state"] == "Held"
        client.update_node("one", set_conditions=[{"type": "Ready", "status": "Unknown"}])
        assert ask("node/one").json()["states"] == ["Unreachable"]
        assert ask("pod/default/array-0").json()["state"] == "Unreachable"


@pytest.mark.long
def test_from_the_front_page_to_a_failed_job_and_through_the_lists(site, page):
    from playwright.sync_api import expect

    site.serve("--http", "127.0.0.1:0")
    with Client(site.address, token=site.token) as client:
        populate(client)
    link = site.run("dashboard").stdout.strip()
    base = link.partition("#")[0]
    page.goto(base)
    page.get_by_label("Token").fill(link)
    page.keyboard.press("Enter")
    failed = page.locator("#failures").get_by_role("link", name="default/broken")
    expect(failed).to_be_visible()
    expect(page.locator("#node-count")).to_have_text("2, 1 under pressure")
    labels = "async names => (await import('./dashboard/map.js')).distinctParts(names)"
    hosts = [HOST.format(170), HOST.format(171)]
    assert page.evaluate(labels, hosts) == ["ip-10-0-7-170", "ip-10-0-7-171"]
    page.set_viewport_size({"width": 375, "height": 700})
    expect(failed).to_be_in_viewport()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(f"{base}#/job/default/broken")
    expect(page.locator("#detail h1")).to_have_text("default/broken")

    page.get_by_label("Search", exact=True).fill("ide-")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="55 found").first.click()
    page.get_by_role("link", name="Next page").click()
    rows = page.locator("#detail tbody tr")
    expect(rows).to_have_count(5)
    page.get_by_label("name contains", exact=True).fill("wide-7")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(10)
    assert page.url == f"{base}#/jobs?q=wide-7"
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Nodes").click(modifiers=["Control"])
    expect(opened.value.locator("#detail")).to_contain_text("DiskPressure")
    opened.value.close()

    shared = page.context.new_page()
    shared.goto(f"{base}#/jobs?q=wide-7")
    expect(shared.locator("#detail tbody tr")).to_have_count(10)
