"""An experiment on a run: light users, treated rows, the simulator's track record, and what is shared."""

import json
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.addiction.utility import UtilityConfig
from addictsim.evaluation.randomised import can_check, check_randomised
from addictsim.logs.synthetic import FIRST_DAY, Intervention, World, generate_log, true_days
from addictsim.pipeline.days import sample_past
from addictsim.report.data_package import data_package
from addictsim.report.tables import all_tables
from addictsim.simulators.config import FastConfig

WORLD = World(users=500, videos=100, days=24, session_views=3, habit=0.5, rebound=0.3, seed=2)
IS_TREATED = np.arange(WORLD.users) % 2 == 1
ARMS = pl.DataFrame({"user_id": np.arange(WORLD.users), "arm": np.where(IS_TREATED, "ann@example.com", "control")})
DAYS = {"start": FIRST_DAY.date() + timedelta(8), "end": FIRST_DAY.date() + timedelta(16)}
FAST = {"simulator": "fast", "fast_members": 2, "fast_epochs": 1, "quiet": True}


@pytest.fixture(scope="module")
def log():
    log = generate_log(WORLD, Intervention(daily_minutes=1, compliance=0.7, users=IS_TREATED, first_day=8, last_day=16))
    return log.filter((pl.col.user_id >= 30) | (pl.int_range(pl.len()).reverse().over("user_id") < 3))


@pytest.fixture(scope="module")
def run(log, tmp_path_factory):
    run = addictsim.audit(log, tmp_path_factory.mktemp("trial"), timezone="UTC", quiet=True)
    return addictsim.experiment(run, ARMS, policies="daily-limit:1", quiet=True, **DAYS)


def test_a_run_counts_the_users_whom_its_audit_dropped(run, log):
    stored = json.loads((run.path / "experiment.json").read_text())["arms"]["ann@example.com"]
    direct = addictsim.experiment(log, ARMS, timezone="UTC", **DAYS).arms["ann@example.com"]
    assert run.audit.users == WORLD.users - 30 and "mean_preference" in stored["during"]
    for period in ("during", "after"):
        for name, effect in getattr(direct, period).items():
            assert stored[period][name]["change"] == pytest.approx(dict(effect.change))


def test_a_study_takes_what_was_measured_and_predicts_another_strength(run):
    found = run.experiment
    prediction = found.track_record[0]
    assert not prediction.agrees and prediction.observed.low < prediction.at_take_up < prediction.observed.high
    assert found.calibration.take_up["daily-limit"].low < 0.7 < found.calibration.take_up["daily-limit"].high
    study = addictsim.whatif(run, days=14, policies="daily-limit:2", samples=1, quiet=True).study
    natural, limited = (true_days(WORLD, 14, *own) for own in ([], [Intervention(daily_minutes=2, compliance=0.7)]))
    truth = (limited.minutes_ud - natural.minutes_ud)[np.arange(len(natural.minutes_ud)) % WORLD.users >= 30].mean()
    assert study.main.policies["daily-limit:2"].change("minutes_per_day").mean == pytest.approx(truth, rel=0.2)
    assert study.causes.habit.source == "experiment" and "Track record" in str(run)
    assert run.report.read_text().count("Track record: for daily-limit:1") == 2


def test_the_experiments_habit_is_the_one_that_readers_see(run):
    assert run.audit.habit.interval == run.experiment.habit.interval != run.logged_audit.habit.interval
    assert json.loads((run.path / "audit.json").read_text())["habit"]["effect"] == run.experiment.habit.effect
    assert not run.outdated and run.folder.finished("days")


def test_a_broken_experiment_takes_its_habit_back(run, tmp_path):
    copy = addictsim.Run(shutil.copytree(run.path, tmp_path / "run"))
    addictsim.experiment(copy, ARMS, split="control=9,ann@example.com=1", quiet=True, **DAYS)
    assert json.loads((copy.path / "audit.json").read_text())["habit"] == run.logged_audit.habit.model_dump()
    assert copy.experiment.broken and "no verdict" in copy.report.read_text()


def test_treated_rows_train_no_simulator(run):
    late = run.sample.filter(pl.col.timestamp.dt.date() >= DAYS["start"])
    assert set(late["user_id"].cast(pl.Int64) % 2) == {0} and run.sample["user_id"].n_unique() > 400
    assert "baseline/treated.parquet" in run.stage("days").needs


def test_nothing_shared_holds_a_private_name(run):
    tables = {name: table.to_csv() for name, table in all_tables(run.shared()).items()}
    assert {"experiment_effects", "experiment_weeks", "experiment_groups", "experiment_track_record"} <= tables.keys()
    texts = [str(run), str(run.experiment), run.report.read_text("utf-8"), *tables.values()]
    assert not any("example.com" in text for text in texts)


def test_a_plan_asks_for_more_users_the_smaller_the_effect(run):
    simulated = addictsim.experiment(run, plan=True, policies="daily-limit:2", quiet=True).plan.sizes[0]
    half = addictsim.experiment(run, effect=simulated.change / 2, quiet=True).plan.sizes[0]
    assert half.users == pytest.approx(4 * simulated.users, rel=0.15) and half.users_for_habit > half.users
    assert f"takes {half.users:,} users" in str(run)
    assert {"plan", "experiment_effects"} <= {own["name"] for own in data_package(run.shared())["resources"]}


def test_arms_in_the_log_never_train_the_baseline_unnoticed(sample_log, tmp_path):
    arm = pl.when(pl.col.user_id % 2 == 0).then(pl.lit("Control")).otherwise(pl.lit("new"))
    run = addictsim.train(addictsim.audit(sample_log.with_columns(experiment_arm=arm), tmp_path, quiet=True), **FAST)
    assert set(run.basis().profiles["experiment_arm"]) == {"Control"} and "only from its untreated rows" in str(run)
    assert len(sample_past(run, run.audit.whole_days)) == 30


def test_a_simulator_from_before_the_experiment_is_refitted(own_run):
    arms = pl.DataFrame({"user_id": range(60), "arm": ["a", "b"] * 30})
    addictsim.experiment(own_run, arms, control="a", start=own_run.audit.whole_days.last, quiet=True)
    assert "fast" in own_run.outdated and "Outdated" in str(own_run)
    addictsim.update(own_run, quiet=True)
    assert "fast" not in own_run.outdated and "baseline/views.parquet" in own_run.stage("basis").needs


def test_the_check_on_random_views_fails_only_where_ranked_views_mislead(fast_run):
    rng = np.random.default_rng(0)
    views = fast_run.sample.with_columns(randomised=rng.random(fast_run.audit.views) < 0.2)
    shorter = pl.when("randomised").then(pl.col.watch_seconds / 2).otherwise("watch_seconds")
    misleading = views.with_columns(watch_seconds=shorter).with_columns(consumption=(1 + pl.col.watch_seconds).log10())
    settings = fast_run.sample_profiles, UtilityConfig(), FastConfig(members=2, epochs=1), 0, False
    assert can_check(views) and not can_check(fast_run.sample)
    assert not check_randomised(views, *settings).off
    assert check_randomised(misleading, *settings).off
