"""The analyst's page in a browser: shared, stale and lost results, at the widths of a desktop and of a phone."""

import re
from contextlib import ExitStack

import polars as pl
import pytest
from playwright.sync_api import expect

from tests.browser import DESKTOP, PHONE, chromium, scrolls_sideways, serious_findings
from tests.service.live.restartable import Restartable

SCREENS = {"desktop": {"viewport": DESKTOP}, "phone": {"viewport": PHONE, "color_scheme": "dark", "has_touch": True}}
on_each_screen = pytest.mark.parametrize("screen", SCREENS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        expect.set_options(timeout=200_000)
        yield opened


@pytest.fixture
def visit(browser):
    """Opens an address in a browser of its own. No page may fail, break its policy or ask another host."""
    faults = []

    def open_page(url, screen):
        page, origin = (
            contexts.enter_context(browser.new_context(**SCREENS[screen])).new_page(),
            url[: url.index("/", 8)],
        )
        page.set_default_timeout(200_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(url)
        return page

    with ExitStack() as contexts:
        yield open_page
    assert not faults


@pytest.fixture
def restartable(monkeypatch):
    monkeypatch.delenv("ADDICTSIM_TOKEN", raising=False)
    service = Restartable()
    yield service
    service.stop()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).press("Enter")


def sign_in(page, token):
    expect(page.get_by_label("token")).to_be_focused()
    page.keyboard.type(token)
    page.keyboard.press("Enter")


def compare(page, minutes_a_day):
    """Returns the new scenario's card, which is where the user is then looking."""
    page.get_by_label("Days", exact=True).fill("2")
    page.get_by_role("spinbutton", name="Strength").fill(str(minutes_a_day))
    count = page.locator(".scenario").count()
    press(page, "Compare")
    card = page.locator(".scenario").nth(count)
    expect(card.get_by_role("heading")).to_be_focused()
    expect(card).to_be_in_viewport()
    return card


def changes(within, count):
    expect(within.locator(".change strong")).to_have_count(count)
    return within.locator(".change strong").all_inner_texts()


def numbers(text):
    return [float(number.replace("−", "-")) for number in re.findall(r"−?\d+\.?\d*", text)]


def downloaded(page, within, name):
    with page.expect_download() as download:
        press(within, name)
    return pl.read_csv(download.value.path(), schema_overrides={"run": pl.String})


def assert_usable(page):
    assert not serious_findings(page) and not scrolls_sideways(page)


def test_a_colleague_opens_a_shared_scenario_with_the_token(service, visit, http, markup):
    about, page = http.get("/v1/run").json(), visit(f"{service.url}/", "desktop")
    assert about["run"] not in page.content() and about["findings"]["headline"] not in page.content()
    sign_in(page, "wrong")
    expect(page.locator("#login").get_by_role("alert")).to_contain_text("not the service's token")
    sign_in(page, service.token)
    expect(page.get_by_role("heading", level=1)).to_have_text(about["findings"]["headline"])

    page.get_by_label("Single sessions", exact=True).press("Space")
    expect(page.locator("#untestable")).to_contain_text("takes a study over days")
    for kind in ("limit", "mmr"):
        page.locator(f"#policy-{kind}").press("Space")
    page.get_by_role("spinbutton", name="Strength").first.fill("2")
    press(page, "Choose a group")
    page.get_by_label("Group by").select_option("residence")
    page.get_by_label("Value").fill(markup)
    with page.expect_response("**/result") as response:
        page.keyboard.press("Enter")
    shown, answer, group = changes(page, 4), response.value.json(), f"residence={markup}"
    effects = {(effect["policy"], effect["group"]): effect for effect in answer["effects"]}
    order = [(policy, whom) for policy in ("limit:2", "mmr:0.5") for whom in (group, None)]
    expected = [effects[key]["outcomes"]["minutes_per_session"]["change"] for key in order]
    for text, change in zip(shown, expected, strict=True):
        assert numbers(text) == pytest.approx(list(change.values()), abs=0.06)
    expect(page.locator(".whom")).to_contain_text([f"Users whose residence is {markup}", "Everyone"] * 2)
    expect(page.locator(".source")).to_contain_text(f"run {about['run']} · seed 3")
    bar, zero = (page.locator(f".effect .{name}").first for name in ("interval", "zero"))
    low, high, middle = (float(own.get_attribute(x)[:-1]) for own, x in ((bar, "x1"), (bar, "x2"), (zero, "x1")))
    assert high < middle and (low - middle) / (high - middle) == pytest.approx(expected[0]["low"] / expected[0]["high"])
    assert http.post("/v1/scenarios", json={"run": "another", "policies": ["limit"]}).status_code == 409

    rows = downloaded(page, page, "Download")
    row = rows.filter(policy="limit:2", effect_on=group, outcome="minutes_per_session").row(0, named=True)
    assert (row["change"], row["run"], row["seed"], row["synthetic"]) == (expected[0]["mean"], about["run"], 3, True)
    assert rows["users"].min() >= 20

    page.get_by_role("combobox", name="Outcome").select_option("views_per_session")
    expect(page.locator(".axis")).to_contain_text("Change in views")
    press(page, "Link")
    link, shown = page.get_by_role("textbox", name="Link").input_value(), changes(page, 4)
    assert service.token not in link + page.url
    colleague = visit(link, "phone")
    sign_in(colleague, service.token)
    assert changes(colleague, 4) == shown
    colleague.reload()
    assert changes(colleague, 4) == shown
    for own in (page, colleague):
        own.get_by_text("All outcomes").press("Enter")
        assert_usable(own)
        assert not own.locator("img").count()


def test_the_reference_takes_the_token_and_sends_a_request(service, visit):
    page = visit(f"{service.url}/docs", "phone")
    assert "/v1/simulate" not in page.content()
    sign_in(page, service.token)
    page.get_by_label("Route").select_option("POST /v1/simulate")
    press(page, "Send")
    expect(page.locator("#response")).to_contain_text("minutes_p90")
    assert_usable(page)


@on_each_screen
def test_no_stale_result_passes_for_a_current_one(restartable, visit, video_run, session_run, screen):
    restartable.start(video_run)
    page, synthetic = visit(restartable.url, screen), restartable.run.run
    first = compare(page, 3)
    shown = changes(first, 1)

    restartable.may_finish.clear()
    cancelled = compare(page, 5)
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        press(cancelled, "Cancel")
    restartable.may_finish.set()
    press(page, "Choose a group")
    page.get_by_label("Value").fill("2")
    failed = compare(page, 7)
    expect(failed.get_by_role("alert")).to_contain_text("No result. Group: Fewer than 20")
    expect(failed.get_by_role("alert")).to_be_in_viewport()
    for _ in range(2):
        expect(cancelled).to_contain_text("Cancelled, so there is no result")
        expect(failed).to_contain_text("users whose age is under 2")
        assert changes(page, 1) == changes(first, 1) == shown
        page.reload()
    press(failed, "Copy to the form")
    expect(page.get_by_label("Group by")).to_be_focused()
    page.get_by_label("Days", exact=True).fill("0")
    press(page, "Compare")
    expect(page.get_by_label("Days", exact=True)).to_be_focused()
    expect(page.locator("#builder").get_by_role("alert")).to_be_in_viewport()
    assert_usable(page)

    restartable.may_finish.clear()
    press(cancelled, "Run again")
    expect(cancelled).to_contain_text("Running")
    restartable.start(session_run)
    expect(page.locator("#run-changed")).to_contain_text(re.compile(f"Synthetic.*{synthetic}"))
    for is_reloaded in (False, True):
        expect(first.get_by_role("alert")).to_contain_text(
            f"The run has changed. This scenario was put to run {synthetic}"
        )
        expect(page.locator("#scope")).to_contain_text(restartable.run.run)
        assert not changes(page, 0) and not restartable.jobs and "ynthetic" not in page.locator("#marks").inner_text()
        if not is_reloaded:
            assert set(downloaded(page, first, "Download").select("run", "synthetic").rows()) == {(synthetic, True)}
            page.reload()
    press(first, "Ask the current run")
    assert changes(first, 1) != shown
    expect(first.locator(".source")).to_contain_text(restartable.run.run)


@on_each_screen
def test_no_result_is_lost(restartable, visit, session_run, screen):
    restartable.start(session_run)
    page = visit(restartable.url, screen)
    expect(page.locator("#untestable")).to_contain_text("no feed to change")
    strong = changes(compare(page, 2), 1)

    restartable.may_finish.clear()
    page.locator("#policy-curfew").check()
    page.get_by_label("Combine them").check()
    page.get_by_label("Percent who keep to it").fill("70")
    press(page, "Choose a group")
    page.get_by_label("Value").fill("2")
    combined = compare(page, 6)
    expect(combined).to_contain_text("Running")
    page.context.set_offline(True)
    expect(combined).to_contain_text("cannot be reached")
    restartable.may_finish.set()
    page.context.set_offline(False)
    shown = changes(page, 3)
    assert shown[:1] == strong and len(restartable.jobs) == 2
    assert numbers(shown[0])[0] < numbers(shown[1])[0] < numbers(shown[2])[0] < 0
    rows = downloaded(page, page, "Download all").select("policy", "applies_to", "compliance").unique().sort("policy")
    assert rows.rows() == [("daily-limit:2", "everyone", None), ("daily-limit:6+curfew:22:00-06:00", "level<2", 0.7)]

    page.go_back()
    assert changes(page, 1) == strong
    page.go_forward()
    press(combined, "Remove")
    assert changes(page, 1) == strong
    page.go_back()
    assert changes(page, 3) == shown

    restartable.start(session_run)
    colleague = visit(page.url, screen)
    assert changes(colleague, 3) == shown and len(restartable.jobs) == 2
    assert_usable(colleague)
    colleague.goto(page.url[:-20])
    expect(colleague.locator("#link-error")).to_contain_text("cut off or damaged")
    assert changes(colleague, 1) == strong
