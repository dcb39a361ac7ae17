"""The first page and the printed summary, read as a policy officer would."""

import html
import json
import re
import shutil

import pytest

import addictsim
from addictsim.addiction.days.verdicts import Habit
from addictsim.report.bands import in_natural_order
from addictsim.report.charts.axes import Axis
from addictsim.report.first_page import FirstPage, certainty_of, words
from addictsim.report.first_page.findings import first_page
from addictsim.report.page import render_report
from addictsim.report.sharing import Shared
from addictsim.studies.policies import POLICIES, Policy

JARGON = re.compile(r"\b[A-Z]{2,}\b|[σ±−+=<>/_]|--|\b(w|min|carry-over|rebound|interval|baseline)\b|\de-\d")


def first_page_text(page):
    section = re.search(r'(?s)<section id="first-page">.*?<nav', page)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>?", " ", section)).split())


def answers(page):
    return {finding.topic: finding for finding in page.findings}


def test_it_answers_the_readers_questions_in_plain_words(audit):
    page = first_page(Shared.of(audit))
    found = answers(page)
    assert page.headline.startswith("In this made-up log, watching leads to") and "habit is not known" in page.headline
    assert f"{2**audit.carryover.effect - 1:.0%} longer" in found["session"].detail
    assert [own.certainty for own in found.values()] == ["High confidence", "Cannot tell"] * 2
    assert found["exposure"].answer == "Users under 18."
    assert page.next_step.startswith("Run this audit on a real log") and "simulate" in page.next_step
    assert any("random half" in request for request in page.requests)
    assert FirstPage.model_validate_json(page.model_dump_json()) == page
    assert not JARGON.findall(first_page_text(render_report(audit, {})))


@pytest.mark.parametrize(
    ("carryover", "habit", "ends", "said"),
    [
        ("satiating", "displacing", (-0.1, -0.15, -0.05), ["7% shorter (likely 3% to 10%)", "1 minute less"]),
        ("reinforcing", "habit-forming", (0.4, 0.2, 0.6), ["32% longer", "4 minutes more (likely 2 to 6 minutes)"]),
        ("none detected", "none detected", (0.01, -0.02, 0.03), ["2% at most", "18 seconds at most"]),
    ],
)
def test_each_verdict_has_its_size_and_direction(audit, carryover, habit, ends, said):
    figures = dict(zip(("effect", "low", "high"), ends, strict=True))
    test = audit.carryover.model_copy(update=figures | {"verdict": carryover})
    changed = audit.model_copy(update={"carryover": test, "habit": Habit(verdict=habit, reason="", **figures)})
    session, days, *_ = first_page(Shared.of(changed)).findings
    assert said[0] in session.detail and said[1] in days.detail
    assert {own.answer.partition(":")[0] for own in (session, days)} == {"Yes" if ends[1] > 0 else "No"}


def test_certainty_follows_the_stated_rule():
    assert certainty_of(True) == "High confidence"
    assert certainty_of(True, is_forecast=True) == certainty_of(True, has_gaps=True) == "Moderate confidence"
    assert {certainty_of(False), certainty_of(True, True, True), certainty_of(True, failed=True)} == {"Low confidence"}


def test_a_sampled_and_filtered_log_says_so_in_its_title_and_asks_for_a_whole_one(audit_of, rows):
    audit = audit_of(rows.drop("age", "randomised").gather_every(4), where=["duration_seconds<100"])
    page, report = first_page(Shared.of(audit)), render_report(audit, {})
    for tag in ("title", "h1"):
        title = re.search(f"<{tag}>(.*)</{tag}>", report)[1]
        assert all(mark in title for mark in ("Synthetic", "where duration seconds is under 100", "Only a sample"))
    assert answers(page)["session"].certainty == "Cannot tell" and "a complete log" in page.next_step
    assert answers(page)["exposure"].certainty == "Cannot tell" and "What to ask" in first_page_text(report)
    for wanted in ("one row for every video", "age", "time zone"):
        assert any(
            wanted in request and html.escape(request) in report.replace("#39", "#x27") for request in page.requests
        )


def test_run_ranks_policies_over_days_and_keeps_the_study_of_sessions_as_the_latest(days_run):
    stored = json.loads((days_run.path / "whatif.json").read_text())
    assert "minutes_per_session" in stored["simulators"]["fast"]["policies"]["logged"]
    page, study = days_run.first_page(), days_run.studies["overview"]
    best, *others = page.ranking.policies
    assert (page.ranking.days, best.typed, best.benefit_text) == (14, "curfew:22-6", "100% less")
    assert best.benefit.high == pytest.approx(-1, abs=1e-3) and all(own.benefit.mean > -0.9 for own in others)
    lost, usual = (
        study.main.policies["curfew:22-6"]["minutes_per_day"],
        study.main.policies["logged"]["minutes_per_day"],
    )
    assert f"would lose {1 - lost.mean / usual.mean:.0%} of the time that" in answers(page)["policies"].detail
    assert best.name in page.next_step and best.name in page.requests[0]
    text = first_page_text(days_run.report.read_text())
    assert all(own.name in text and own.does in text for own in page.ranking.policies) and not JARGON.findall(text)
    lines = str(days_run).splitlines()
    assert len(lines) <= 12 and any(line.startswith("Latest study, in minutes a session") for line in lines)


def test_a_narrow_study_does_not_displace_a_broad_one_unless_it_is_named(days_run, tmp_path):
    run = addictsim.Run(shutil.copytree(days_run.path, tmp_path / "run"))
    addictsim.whatif(run, days=7, policies="daily-limit:1", group="gender=male", name="zq1", samples=1, quiet=True)
    assert run.first_page().ranking == days_run.first_page().ranking
    (own,) = run.first_page("zq1").ranking.policies
    assert own.group_minutes == run.study.main.policies["daily-limit:1"].groups["gender=male"].change("minutes_per_day")
    assert "for users whose gender is male: Limit of 1 minute a day" in str(run)


def test_every_policy_has_a_plain_name_and_line():
    for name, kind in POLICIES.items():
        policy = Policy.parse(name)
        assert policy.does and not JARGON.findall(f"{policy.plain_name} {policy.does}")
        assert bool(kind.strength_means) == (kind.strength is not None)
    assert Policy.parse("mmr:0.3").plain_name == "Fewer repeats of a topic, at strength 0.3"


@pytest.mark.parametrize(
    "labels",
    [
        ["under 18", "18 to 35", "56 and over", "not stated"],
        ["0", "[1,10)", "[100,1k)", "[1k,5k)", "[5k,1w)", "[1w,10w) + a few others", "other values"],
        ["under 900", "900 to under 2,000", "2,000 or more"],
        ["very low", "low_active", "middle_active", "high_active", "full_active"],
    ],
)
def test_bands_are_in_their_natural_order(labels):
    assert in_natural_order(sorted(labels, reverse=True), lambda label: ("", label)) == labels


def test_a_tiny_axis_is_written_in_full_and_a_share_rounds_to_neither_end():
    assert list(Axis().fit([-2e-6, 3e-6], 4).ticks.values()) == ["−0.000002", "0", "0.000002"]
    assert [words.percent(share) for share in (0, 0.001, 0.999, 1)] == ["0%", "under 1%", "over 99%", "100%"]
