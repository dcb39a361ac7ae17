"""From a user's file to the sentences of a study over days."""

import json
import shutil

import polars as pl
import pytest

import addictsim
from addictsim import InputError
from addictsim.logs.synthetic import Intervention, World, generate_log, true_days
from addictsim.pipeline import days as stages
from addictsim.stats.intervals import Interval
from addictsim.studies.days.causes import habit_cause, rebound_cause
from addictsim.studies.policies import combined

WORLD = World(users=250, days=21, session_views=6, video_spread=0.3, rebound=0.3, minor_night=3, seed=1)
QUICK = {"days": 7, "samples": 2, "quiet": True}


@pytest.fixture(scope="module")
def log():
    return generate_log(WORLD)


@pytest.fixture(scope="module")
def run(log, tmp_path_factory):
    named = log.with_columns(user_id=pl.format("private-{}", "user_id"))
    audited = addictsim.audit(named, tmp_path_factory.mktemp("days") / "run", timezone="UTC", quiet=True)
    return addictsim.train(audited, simulator="fast", fast_members=2, fast_epochs=1, quiet=True)


def test_a_study_covers_the_truth_and_says_what_it_leaves_open(run):
    typed = ["Daily_Limit:8", "curfew:22-6", "curfew:22-6+daily-limit:8"]
    summary = addictsim.whatif(run, policies=typed, **QUICK).summary(details=True)
    policies = json.loads((run.path / "whatif.json").read_text())["simulators"]["fast"]["policies"]
    limit, curfew, both = (policies[name]["minutes_per_day"]["change"] for name in typed)
    truth = true_days(WORLD, 7, Intervention(daily_minutes=8)).minutes_ud.mean() - true_days(WORLD, 7).minutes_ud.mean()
    assert limit["low"] < truth < limit["high"] and limit["mean"] == pytest.approx(truth, rel=0.3)
    assert limit["mean"] + curfew["mean"] < both["mean"] < min(limit["mean"], curfew["mean"])
    own = policies["curfew:22-6"]
    assert sum(part["mean"] for part in own["parts"].values()) == pytest.approx(curfew["mean"])
    assert own["night_minutes_per_day"]["mean"] == pytest.approx(0, abs=1e-4)
    assert sum(day["change"]["mean"] for day in own["by_day"]["minutes_per_day"]) == pytest.approx(7 * curfew["mean"])
    assert f"Limit of 8 min a day: {limit['mean']:+.2f}" in summary
    assert (
        "For minutes at night, the most relief for each minute lost comes from Curfew from 22:00 to 06:00," in summary
    )
    assert "cannot show whether use forms a habit" in summary
    assert "“Curfew from 22:00 to 06:00” would help most. If it applies to everyone and nobody gets round it" in str(
        run
    )
    page = run.report.read_text()
    assert "Relief against cost" in page and "private-" not in page + summary
    assert "Limit of 8 min a day" in repr(run.study) and "minutes_per_day" in set(run.study.to_pandas()["outcome"])


def test_a_policy_binds_only_those_of_its_group_who_comply(run):
    def study(**settings):
        found = addictsim.whatif(run, policies=["curfew"], group="age<18", **QUICK, **settings).study
        return found.main.policies["logged"], found.main.policies["curfew"]

    baseline, curfew = study()
    minors, outcome = curfew.groups["age<18"], "night_minutes_per_day"
    assert baseline.groups["age<18"][outcome].mean > 1.3 * baseline[outcome].mean
    assert curfew.change(outcome).mean * curfew.users == pytest.approx(minors.change(outcome).mean * minors.users)
    assert study(compliance=0.5)[1].change(outcome).mean == pytest.approx(curfew.change(outcome).mean / 2, rel=0.2)
    with pytest.raises(InputError, match="widen the group"):
        addictsim.whatif(run, policies=["curfew"], group="age<14", **QUICK)


def test_each_simulator_plays_the_feed_of_a_study_over_days(run, brief, tmp_path):
    run = addictsim.train(shutil.copytree(run.path, tmp_path / "run"), engine="local", quiet=True, **brief)
    asked = {"policies": ["cap"], "sessions": 200, "llm_views": 800, "samples": 2, "quiet": True}
    sessions = addictsim.whatif(run, **asked).study.simulators["fast"].policies
    ratio = sessions["cap"].minutes_per_session.mean / sessions["logged"].minutes_per_session.mean
    study = addictsim.whatif(run, days=7, **asked).study
    fast, llm = study.simulators["fast"].policies, study.simulators["llm-m2a"].policies
    assert fast["cap"].parts.cut.mean == pytest.approx((ratio - 1) * fast["logged"]["minutes_per_day"].mean, rel=1e-4)
    assert llm["cap"].parts.cut.mean not in (0, fast["cap"].parts.cut.mean)


def test_a_log_in_parts_gives_a_like_study_of_all_its_users(run, log, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "CHUNK_USERS", 50)
    large = addictsim.audit(log, tmp_path / "run", timezone="UTC", sample_views=30_000, partitions=3, quiet=True)
    assert len(large.parts("sessions.parquet")) == 3
    studies = [addictsim.whatif(own, policies=["limit:2"], **QUICK).study for own in (run, large)]
    whole, parts = (study.main.policies["limit:2"] for study in studies)
    assert parts.users == whole.users and parts.parts.cut.mean == pytest.approx(whole.parts.cut.mean, rel=0.1)


def test_a_file_of_sessions_is_evaluated_and_studied_with_rebound_left_open(run, tmp_path):
    start = pl.from_epoch(pl.col.day.cast(pl.Int64) * 86400 + (60 * pl.col.start_minute).cast(pl.Int64))
    rows = run.sessions.select(pid="user_id", start=start, end=start + pl.duration(seconds=60 * pl.col.minutes + 1))
    rows.write_csv(tmp_path / "sessions.csv")
    columns = {"user_id": "pid", "timestamp": "start", "end": "end", "video_id": "none"}
    asked = {"policies": ["daily-limit:8", "curfew", "mmr"], "columns": columns, **QUICK}
    played = addictsim.run(tmp_path / "sessions.csv", tmp_path / "run", **asked)
    scores = json.loads((played.path / "evaluation.json").read_text())["days"]
    assert list(scores) == ["recent", "boosted", "fast"] and scores["fast"]["crps"] < scores["recent"]["crps"]
    limit = played.study.main.policies["daily-limit:8"]
    change, cut = limit.change("minutes_per_day"), limit.parts.cut.mean
    assert change.mean == pytest.approx(cut) and change.low < 1.2 * cut and change.high > 0.75 * cut
    for words in (
        "cannot show how much time users make up",
        "cannot test Curfew from 22:00 to 06:00, as the users' time zone is not known",
        "cannot test MMR, as its rows are whole sessions",
        "lower than that of the user's own last two weeks",
    ):
        assert words in played.summary(details=True)
    addictsim.export(played, tmp_path / "export")
    assert "The simulator" in (tmp_path / "export" / "week_errors.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"policies": ["daily-limit:60"]}, "as in --days 14"),
        ({"compliance": 0.5}, "--compliance acts across days"),
        ({"policies": ["curfew:22"], "days": 7}, "two different hours"),
        ({"policies": ["curfew:6-6"], "days": 7}, "two different hours"),
        ({"policies": ["mmr+cap"], "days": 7}, "two policies of one kind"),
        ({"policies": ["daily-limit:60"], "days": 7}, "needs 7 whole days"),
    ],
)
def test_what_cannot_be_played_is_refused_with_its_cause(own_run, settings, words):
    with pytest.raises(InputError, match=words):
        addictsim.whatif(own_run, quiet=True, **settings)


def test_a_curfew_is_read_as_people_write_it():
    assert combined("curfew:22:00-06:00") == combined(" Curfew:22 – 6") == combined("curfew")
    assert combined("curfew:22:30-24")[0].label == "Curfew from 22:30 to 00:00"


def test_a_habit_is_played_only_where_the_evidence_shows_one():
    rebound = rebound_cause(Interval(mean=0.3, low=0.25, high=0.35), "luck")
    vague, clear = (habit_cause(Interval(mean=0.5, low=0.5 - m, high=0.5 + m), rebound, "luck") for m in (2, 0.05))
    assert (vague.mean, vague.high, vague.is_open) == (0, 1, True) and vague.low == pytest.approx(0.35 - 1)
    assert (clear.mean, rebound.mean) == pytest.approx((0.5, 0.3), abs=0.01) and not clear.is_open
