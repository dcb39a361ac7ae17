import shutil

import pytest
from playwright.sync_api import expect, sync_playwright


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        expect.set_options(timeout=200_000)
        yield browser.new_page(viewport={"width": 1280, "height": 860})
        browser.close()


def test_an_analyst_compares_policies(service, page, tmp_path):
    fetched, errors = [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    page.goto(service.url)
    for token in ("wrong", service.token):
        page.get_by_label("token").fill(token)
        page.get_by_role("button", name="Connect").click()
        expect(page.get_by_role("alert")).to_have_count(int(token == "wrong"))

    page.get_by_label("NFM ranking").uncheck()
    page.get_by_label("Strength of limit").fill("2")
    page.get_by_label("Group by").select_option("residence")
    page.get_by_label("Value").fill(service.markup)
    page.get_by_role("button", name="Compare").click()
    with page.expect_response("**/result", timeout=200_000) as response:
        expect(page.locator("#chart .interval")).to_have_count(3)
    group = f"residence={service.markup}"
    limited = response.value.json()["policies"]["limit:2"]["groups"][group]["minutes_per_session"]["change"]
    expect(page.locator("#headline")).to_contain_text(group)
    _, change, verdict, *_ = page.locator("#figures tr", has_text="Limit of 2 min").locator("td").all_inner_texts()
    shown = [float(word.strip("()").replace("−", "-")) for word in change.split() if word != "to"]
    assert shown == pytest.approx([limited[end] for end in ("mean", "low", "high")], abs=0.06) and verdict == "lower"
    bar, zero = (page.locator(f"#chart .{name}").last for name in ("interval", "zero"))
    low, high = (float(bar.get_attribute(end)) - float(zero.get_attribute("x1")) for end in ("x1", "x2"))
    assert high < 0 and low / high == pytest.approx(limited["low"] / limited["high"])
    page.screenshot(path=tmp_path / "page.png", full_page=True)

    page.get_by_label("Outcome").select_option("views_per_session")
    expect(page.locator("#chart")).to_contain_text("Change in views")
    page.get_by_role("button", name="Compare").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("button", name="Compare")).to_be_enabled()
    page.get_by_role("button", name="API reference").click()
    expect(page.locator("#reference")).to_contain_text("POST /v1/simulate")
    page.screenshot(path=tmp_path / "reference.png")
    assert not errors and not page.locator("img").count() and all(url.startswith(service.url) for url in fetched)
