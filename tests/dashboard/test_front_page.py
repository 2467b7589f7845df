"""The front page, the lists and the search in Chromium."""

import re

import pytest

from podyard import Client
from tests.dashboard.samples import HOST, HOSTILE
from tests.support.builders import exited, job, node, pod, queue
from tests.support.certificates import Authority
from tests.support.processes import eventually

pytestmark = pytest.mark.long

DISPLAY_NAME = "<img src=x onerror=alert(1)><b>bold</b> " + "W" * 200
# The lowest contrast, as WCAG 2 defines it, of any tone's badge on a card.
LOWEST_CONTRAST = """() => {
    const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    const luminance = (colour) => {
        pen.fillStyle = colour;
        pen.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const contrast = (tone) => {
        const badge = document.querySelector(".card").appendChild(document.createElement("span"));
        badge.className = `badge ${tone}`;
        const { color, backgroundColor } = getComputedStyle(badge);
        const ratio = luminance(color) / luminance(backgroundColor);
        badge.remove();
        return Math.max(ratio, 1 / ratio);
    };
    return Math.min(...["good", "busy", "warn", "move", "bad", "plain"].map(contrast));
}"""


@pytest.fixture
def expect(page):
    from playwright.sync_api import expect

    return expect


def populate(client):
    """Work and nodes in many states. Nothing changes afterwards."""
    client.register_nodes(node(HOST.format(i), 1) for i in range(170, 174))
    client.apply_objects([queue("lab"), queue("bio", parent="lab"), queue("physics", parent="lab")])
    client.submit_jobs([job("broken", display_name=DISPLAY_NAME), job("array", 9)])
    eventually(lambda: client.get_job("array").status.bound == 3)
    report = exited(client.get_pod("broken-0").metadata.uid, code=1, message=HOSTILE)
    client.report_status([report])
    eventually(lambda: client.get_job("array").status.bound == 4)
    client.submit_jobs([job("held", held=True), job("dropped")])
    client.cancel_job("dropped")
    client.submit(pod(f"bio-{i}", 9, queue="bio") for i in range(6))
    client.submit([pod("physics", 9, queue="physics", namespace="red")], on_behalf_of="o" * 60)
    pressure = {"type": "DiskPressure", "status": "True"}
    client.update_node(HOST.format(170), set_conditions=[pressure])
    client.update_node(HOST.format(171), set_conditions=[pressure])
    client.cordon(HOST.format(171))
    client.update_node(HOST.format(172), set_conditions=[{"type": "Ready", "status": "Unknown"}])
    eventually(lambda: not list(client.list_pods(queues=["SCHEDULING_QUEUE_ACTIVE"])))


@pytest.fixture
def base(site, page, expect):
    """The dashboard's URL. The page is signed in, and shows the populated cluster."""
    site.serve("--http", "127.0.0.1:0")
    with Client(site.address, token=site.token) as client:
        populate(client)
    link = site.run("dashboard").stdout.strip()
    page.goto(link)
    expect(page.locator("#node-count")).to_have_text("4, 1 not ready, 1 cordoned, 2 under pressure")
    return link.partition("#")[0]


def test_each_count_leads_to_a_list_of_just_that_many(base, page, expect):
    links = page.locator("#overview a[href]").evaluate_all(
        "all => all.map((link) => [link.getAttribute('href'), link.textContent])"
    )
    counts = {
        address: int(number[0])
        for address, text in links
        if re.match(r"#/(pods|jobs|nodes)", address) and (number := re.search(r"\d+", text))
    }
    assert len(counts) == 14 and counts["#/pods?queue=lab&state=waiting"] == 7
    assert counts["#/pods?namespace=default&job=broken&state=failed"] == 1
    for address, number in counts.items():
        page.goto(base + address)
        expect(page.locator("#detail .head")).to_contain_text(re.compile(rf"\D{number} in all"))
        expect(page.locator("#detail tbody tr")).to_have_count(number)


def test_states_are_real_and_readable_and_users_text_stays_text(base, page, expect):
    expect(page.locator("#jobs .badge")).to_have_text(["Cancelled", "Held", "Running", "Failed"])
    expect(page.locator("#failures .display-name")).to_have_text([DISPLAY_NAME])
    for address, text in (
        ("", DISPLAY_NAME),
        ("#/pods", "Unreachable"),
        ("#/pods?state=failed", "<script>alert(2)</script>"),
        ("#/nodes", "DiskPressureCordoned"),
        ("#/queues", "physicslab"),
        ("#/search?q=<b>BOLD", DISPLAY_NAME),
        ("#/jobs?owner=<b>x</b>", "is not a valid name"),
    ):
        page.goto(base + address)
        expect(page.locator("main:visible")).to_contain_text(text)
        assert page.locator("main :is(img, script), #detail b").count() == 0
        for width, scheme in ((1400, "light"), (375, "dark")):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate(LOWEST_CONTRAST) >= 4.5
            page.wait_for_function(f"() => document.documentElement.scrollWidth === {width}")

    # The last address has a wrong filter, which can be mended where it stands.
    expect(page.get_by_role("alert")).to_contain_text("owner")
    expect(page.get_by_label("owner")).to_have_value("<b>x</b>")
    page.get_by_label("owner").fill("admin")
    page.keyboard.press("Enter")
    expect(page.locator("#detail tbody tr")).to_have_count(4)


def test_a_refresh_keeps_the_focus_and_what_was_typed(site, base, page, expect):
    with Client(site.address, token=site.token) as client:
        focused = page.locator("#jobs").get_by_role("link", name="default/array")
        focused.focus()
        client.submit_jobs([job("newer")])
        expect(page.locator("#jobs")).to_contain_text("newer")
        expect(focused).to_be_focused()

        page.goto(f"{base}#/jobs")
        page.get_by_label("owner").fill("half typ")
        client.submit_jobs([job("newest")])
        expect(page.locator("#detail")).to_contain_text("default/newest")
        expect(page.get_by_label("owner")).to_be_focused()
        expect(page.get_by_label("owner")).to_have_value("half typ")


def test_a_control_that_is_redrawn_hands_the_focus_on(site, base, page, expect):
    memory = page.locator("#resources").get_by_role("button", name="Memory")
    memory.press("Enter")
    expect(memory).to_have_attribute("aria-pressed", "true")
    expect(memory).to_be_focused()

    with Client(site.address, token=site.token) as client:
        client.submit(pod(f"more-{i}", 9) for i in range(50))
        page.goto(f"{base}#/pods")
        onward = page.get_by_role("link", name="Next page")
        onward.focus()
        address = onward.get_attribute("href")
        client.submit([pod("latest", 9)])
    expect(onward).not_to_have_attribute("href", address)
    expect(onward).to_be_focused()


def test_a_page_that_loads_slowly_leaves_the_focus_in_the_search_box(base, page, expect):
    page.evaluate(
        """() => {
            const ask = fetch, allowed = new Promise((allow) => { window.allowAnswers = allow; });
            window.fetch = (...request) => allowed.then(() => ask(...request));
        }"""
    )
    page.locator("#lists").get_by_role("link", name="Jobs").click()
    expect(page.locator("#overview")).to_be_hidden()
    search = page.get_by_label("Search", exact=True)
    search.focus()
    page.evaluate("allowAnswers()")
    expect(page.locator("#detail")).to_contain_text("default/array")
    expect(search).to_be_focused()


def test_offline_retries_and_jobs_keep_their_order_over_a_restart(site, page, expect, http_address):
    site.serve("--http", http_address)
    arrived = [f"job-{7 * i % 55}" for i in range(55)]
    with Client(site.address, token=site.token) as client:
        client.submit_jobs(map(job, arrived))
    link = site.run("dashboard").stdout.strip()
    page.goto(link)
    expect(page.locator("#jobs")).to_contain_text("55 in all")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('#jobs td a')"):
            break
    expect(page.locator("#jobs td a").first).to_be_focused()

    site.kill(site.server)
    page.get_by_role("button", name="Offline").click()
    site.address = "127.0.0.1:0"  # its old port may have been taken
    site.serve("--http", http_address)
    with Client(site.address, token=site.token) as client:
        client.submit_jobs([job("after")])
    expect(page.get_by_role("button", name="Live")).to_be_visible()
    latest = [f"default/{name}" for name in ("after", *arrived[:-20:-1])]
    expect(page.locator("#jobs td:first-child a")).to_have_text(latest)


def test_a_list_that_ran_out_of_time_offers_to_keep_looking(base, page, expect):
    def first_step_only(route):
        stopped = {"rows": [], "next": "1000", "total": 0, "isExact": False, "outOfTime": True}
        route.fulfill(json=route.fetch().json() | stopped)

    page.route(re.compile(r"api/pods\?q=physics$"), first_step_only)
    page.goto(f"{base}#/pods?q=physics")
    expect(page.locator("#detail")).to_contain_text(re.compile(r"0\+ in all.*None so far"))
    page.get_by_role("link", name="Keep looking").click()
    expect(page.get_by_role("link", name="red/physics")).to_be_visible()


def test_a_page_that_is_told_to_try_again_keeps_its_content(base, page, expect):
    page.route("**/api/overview*", lambda route: route.fulfill(status=429, json={"error": "busy"}))
    expect(page.locator("#notice")).to_contain_text("Cannot refresh: busy")
    expect(page.locator("#jobs")).to_be_visible()


def test_the_servers_own_tls(site, new_page, expect, tmp_path):
    authority = Authority(tmp_path / "authority")
    certificate, key = authority.issue("server", "127.0.0.1")
    site.serve("--http", "127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key)
    link = site.run("dashboard").stdout.strip()
    assert link.startswith("https://")
    tab = new_page(ignore_https_errors=True)
    tab.goto(link)
    tab.get_by_role("link", name="Queues").click()
    expect(tab.locator("#detail tbody")).to_contain_text("default")


def test_a_follower_names_its_leader_and_searches(site, page, expect, start_replicas):
    follower = start_replicas("--insecure")
    with Client(site.address) as client:
        populate(client)
    page.goto((follower.home / "http").read_text().strip())
    expect(page.locator("#notice")).to_contain_text(site.address)
    expect(page.locator("#failures")).to_contain_text("broken")
    page.get_by_label("Search", exact=True).fill("phys")
    page.keyboard.press("Enter")
    expect(page.locator("#detail h2")).to_have_text(["Pods", "Queues"])
    page.get_by_role("link", name="Its pods").click()
    expect(page.locator("#detail tbody tr")).to_contain_text(["red/physics"])
