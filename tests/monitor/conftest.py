import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def look(need):
    """Opens a page, which may neither fail nor ask anybody but its monitor."""
    need(browser := shutil.which("chromium") or shutil.which("chromium-browser"), "no chromium")
    problems = []
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser)

        def look(url):
            page = chromium.new_page(viewport={"width": 1280, "height": 900}, timezone_id="UTC")
            page.on("pageerror", lambda error: problems.append(error))
            page.on("dialog", lambda dialog: problems.append(dialog))
            page.on("request", lambda own: own.url.startswith(url) or problems.append(own.url))
            page.goto(url)
            return page

        yield look
    assert not problems
