import shutil

import pytest

from tests.support.postgres import missing

_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


@pytest.fixture
def page():
    """Whatever the test does, the page must raise no error and break no rule of its CSP."""
    program = shutil.which("chromium") or missing("chromium")
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        missing("playwright")
    expect.set_options(timeout=60_000)
    # Playwright's event loop is this thread's until it stops, so it must not outlast the test.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        page, problems = browser.new_page(viewport={"width": 1400, "height": 900}), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda said: said.type != "error" or problems.append(said.text))
        yield page
        browser.close()
    assert [each for each in problems if not each.startswith("Failed to load resource")] == []
