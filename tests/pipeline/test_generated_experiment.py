import json

import polars as pl
import pytest

import addictsim

SMALL = {"users": 400, "days": 9, "session_views": 3}


def test_a_generated_experiment_binds_its_treated_users_on_its_days_and_is_measured(tmp_path):
    made = addictsim.generate(tmp_path / "log.parquet", experiment="daily-limit:1", **SMALL)
    arms, planted = pl.read_csv(tmp_path / "log.arms.csv"), made.experiment
    assert arms["arm"].value_counts()["count"].to_list() == [200, 200] and "log.arms.csv" in str(made)
    assert (str(planted.start), str(planted.end)) == ("2025-03-06", "2025-03-08")
    days = made.log.group_by("user_id", day=pl.col.timestamp.dt.date()).agg(pl.col.watch_seconds.sum())
    is_bound = (pl.col.arm == "treated") & pl.col.day.is_between(planted.start, planted.end)
    usual = dict(days.join(arms, on="user_id").group_by(is_bound).agg(pl.col.watch_seconds.quantile(0.95)).rows())
    assert usual[True] < 61 < 150 < usual[False]
    found = addictsim.experiment(made.path, tmp_path / "log.arms.csv", start=planted.start, end=planted.end)
    change = found.arms["treated"].during["minutes_per_day"].change
    truth = json.loads((tmp_path / "log.truth.json").read_text())["experiment"]
    assert change.low < truth["true_change"] == planted.true_change < change.high < 0


def test_an_experiment_on_minors_assigns_nobody_else_and_leaves_a_foreign_file_alone(tmp_path):
    made = addictsim.generate(experiment="curfew:22-6", minors_only=True, compliance=0, **SMALL)
    assert set(made.experiment.arms["user_id"]) == set(made.log.filter(pl.col.age < 18)["user_id"])
    assert made.experiment.true_change == 0
    (tmp_path / "log.arms.csv").write_text("mine")
    with pytest.raises(addictsim.InputError, match="left alone"):
        addictsim.generate(tmp_path / "log.csv", experiment="limit:1", **SMALL)
    assert [file.name for file in tmp_path.iterdir()] == ["log.arms.csv"]


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"experiment": "limit:1"}, "--days 42"),
        ({"experiment": "mmr", "days": 9}, "takes daily-limit, limit or curfew"),
        ({"experiment": "limit:1", "days": 9, "start": "2024-01-01"}, "2025-03-03 to 2025-03-11"),
        ({"experiment": "limit:1", "days": 9, "end": "Friday"}, "--end cannot be read"),
        ({"minors_only": True}, "give --experiment"),
        ({"experiment": "limit:1", "exports": True}, "leave one of them out"),
    ],
)
def test_an_experiment_that_cannot_be_generated_is_refused(settings, fix):
    with pytest.raises(addictsim.InputError, match=fix):
        addictsim.generate(**settings)
