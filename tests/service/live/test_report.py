"""report.html in a browser: printed, on a phone, and in both themes."""

import re
import shutil
import subprocess

import polars as pl
import pytest

import addictsim
from tests.browser import DESKTOP, PHONE, chromium, scrolls_sideways, serious_findings

LONG_NAME = "a ranking of our own with a name that is far too long for a line"
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("figure *")]
  .filter(own => own.checkVisibility() && [...own.childNodes].some(node => node.data?.trim()))
  .map(own => parseFloat(getComputedStyle(own).fontSize) * (own.getScreenCTM?.().a ?? 1)))"""
OUT_OF_SIGHT = """() => [...document.querySelectorAll("td, figure span, figure text")]
  .filter(own => own.getBoundingClientRect().right > innerWidth || own.getBoundingClientRect().left < 0)
  .map(own => own.textContent)"""


@pytest.fixture(scope="module")
def run(fast_run, tmp_path_factory):
    """With as many policies as a first page can hold."""
    copy = shutil.copytree(fast_run.path, tmp_path_factory.mktemp("report") / "run")
    policies = [
        "random",
        "nfm",
        "unpersonalised",
        "cpfair",
        "pmmf",
        "mmr",
        "dpp",
        "calibrated",
        "cap",
        "limit",
        "break",
    ]
    custom = {LONG_NAME: lambda table: table.sort(pl.col.duration_seconds)}
    return addictsim.whatif(copy, policies=policies, custom=custom, sessions=60, samples=1, quiet=True)


@pytest.fixture(scope="module")
def browser():
    with chromium() as own:
        yield own


def test_it_prints_whole_with_the_first_page_on_one_sheet(run, browser, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    page = browser.new_page(color_scheme="dark")
    page.goto(run.report.as_uri())
    assert page.locator("details").count() > 5 and not page.locator("details[open]").count()
    page.pdf(path=tmp_path / "report.pdf", prefer_css_page_size=True)
    printed = subprocess.run(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], capture_output=True, text=True).stdout
    sheets = [re.sub(r"[\s-]", "", sheet) for sheet in printed.split("\f")]
    assert all(words in sheets[0] for words in ("Changesranked", "Nextstep", "onetimeintwenty")) and len(sheets) > 3
    whole = "".join(sheets)
    texts = page.locator("td, th, .label span, figcaption").all_text_contents()
    assert LONG_NAME in texts and not [text for text in texts if re.sub(r"[\s-]", "", text) not in whole]
    page.emulate_media(media="print")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


@pytest.mark.parametrize(("viewport", "theme"), [(PHONE, "dark"), (DESKTOP, "light")])
def test_it_is_legible_and_accessible(run, browser, viewport, theme):
    page = browser.new_page(viewport=viewport, color_scheme=theme)
    page.goto(run.report.as_uri())
    brightness = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (brightness < 60) == (theme == "dark")
    # Every kind of chart and table is in these. Axe takes long over all the others.
    for section in ("carryover", "curve"):
        page.locator(f"#{section} summary").press("Enter")
    assert serious_findings(page) == []
    page.evaluate("document.querySelectorAll('details').forEach(own => own.open = true)")
    assert not scrolls_sideways(page) and page.evaluate(OUT_OF_SIGHT) == []
    assert page.evaluate(SMALLEST_TEXT) >= 12
    # Just too wide for tables to become lists.
    page.set_viewport_size({"width": 870, "height": 800})
    assert not scrolls_sideways(page)
