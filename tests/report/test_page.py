import html
import re
from collections import Counter

import polars as pl
import pytest

from addictsim.addiction.utility import UtilityConfig
from addictsim.report import show
from addictsim.report.page import render_comparison, render_report

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
READING = {"where": ["user_id not in person7x", "surface=1"], "users": "/home/someone/users.csv"}
PROVENANCE = {"version": "9.8.7", "seed": 4242, "created": "2031-05-06", "settings": {"audit": READING}}


@pytest.fixture(scope="module")
def page(audit, evaluation, trainings):
    return render_report(audit, PROVENANCE, evaluation, trainings)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", page)).split())


def test_the_page_opens_with_its_label_and_answer_and_can_be_filed(page, audit):
    text = text_of(page)
    order = [
        "Synthetic data",
        "more watching within a session",
        "Next step",
        "Used as views",
        "Is it luck?",
        "not a clinical",
    ]
    assert [text.index(part) for part in order] == sorted(text.index(part) for part in order)
    for fact in (
        audit.source.inputs[0].sha256,
        f"{audit.quality.last_day:%B %Y}",
        "9.8.7",
        "4242",
        "2031-05-06",
    ):
        assert fact in text


def test_the_page_names_no_user_small_group_or_folder(page, audit):
    for secret in (r"person\d+x", "Tinyville", "someone"):
        assert not re.search(secret, page + audit.model_dump_json())


def test_labels_stay_text_in_tables_and_figures(page, labels):
    drawn = html.unescape(" ".join(re.findall(r'<div class="label"><span>([^<]*)', page)))
    assert "<script" not in page
    for label in labels:
        assert label in drawn
        assert label in html.unescape(" ".join(re.findall(r"<td[^>]*>([^<]*)", page)))


def test_the_page_is_self_contained_and_repeatable(page, audit, evaluation, trainings):
    ids = Counter(re.findall(r' id="([^"]+)"', page))
    assert "://" not in page
    assert {link.removeprefix("#") for link in re.findall(r'(?:href|src)="([^"]*)"', page)} <= set(ids)
    assert max(ids.values()) == 1
    assert not re.search(r"\b(nan|None|inf)\b", text_of(page))
    assert render_report(audit, PROVENANCE, evaluation, trainings) == page


def test_simulators_are_shown_beside_baselines(page):
    assert "llm-m2a less boosted" in page
    assert "Training of llm-m2a" in page
    assert "Training of llm-base" not in page


def test_a_real_log_with_no_ages_or_zone_says_what_it_withholds(audit_of, rows):
    text = text_of(render_report(audit_of(rows.drop("synthetic", "age", "randomised")), {}))
    assert "synthetic" not in text.lower()
    assert "Minors not assessed" in text
    assert "(22:00 to 06:00): the users' time zone is not known" in text


def test_a_thin_log_shows_why_and_none_of_its_figures(audit_of, rows):
    audit = audit_of(rows.filter(pl.col.user_id == "person9x"))
    page = render_report(audit, PROVENANCE)
    assert "too thin" in page
    assert "one user" in page
    assert "<figure" not in page
    assert show(audit.pooled.a) not in text_of(page)


def test_a_log_with_no_peak_and_no_groups_is_still_drawn(audit_of, rows):
    few = rows.filter(pl.col.user_id.str.len_chars() == 9).filter(pl.col.user_id < "person35").drop("randomised")
    audit = audit_of(few, UtilityConfig(cap_completion=False, stock="positional", shrink=False))
    text = text_of(render_report(audit, {}))
    assert "There is no peak" in text
    assert "none are compared" in text


def test_comparison_flags_unlike_settings_and_keeps_thin_runs_out_of_figures(audit, audit_of, rows):
    other, thin = audit_of(rows, UtilityConfig(sigma=0.5)), audit_of(rows.filter(pl.col.user_id == "person9x"))
    page = render_comparison({"_快手": audit, "<b>May</b>": other, "thin": thin})
    assert "σ: 0.5 in <b>May</b>; 0.9 in _快手." in text_of(page)
    assert "<b>May" not in page
    assert "thin (synthetic): too thin" in page
    figures = re.findall(r"(?s)<figure>.*?</figure>", page)
    assert len(figures) == 2 and all(">_快手<" in figure and ">thin<" not in figure for figure in figures)

    alike = {"a": thin, "b": thin}
    assert "not like for like" not in render_comparison(alike)
    assert "gap: 30 in b; 60 in a" in text_of(render_comparison(alike, {"a": {"gap": 60}, "b": {"gap": 30}}))
