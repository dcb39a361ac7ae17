"""An export's data package, and what `compare` says."""

import csv
import io
import json

import frictionless
import polars as pl
import pytest

import addictsim
from addictsim.report import show
from addictsim.report.comparison import Comparison
from addictsim.report.data_package import data_package
from addictsim.report.sharing import Shared
from addictsim.report.tables import aggregate_tables, all_tables
from addictsim.stats.intervals import Interval


def test_the_data_package_is_valid_and_describes_every_column(days_run, audit, evaluation, tmp_path):
    results = audit, evaluation, days_run.study
    overview = days_run.studies["overview"]
    tables = aggregate_tables(*results, overview=overview)
    package = data_package(Shared.of(*results, overview=overview))
    for name, text in tables.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="")
    (tmp_path / "datapackage.json").write_text(json.dumps(package))
    report = frictionless.validate(tmp_path / "datapackage.json")
    assert report.valid, report.flatten(["type", "message"])
    fields = {own["path"]: {field["name"]: field for field in own["schema"]["fields"]} for own in package["resources"]}
    assert {name: list(own) for name, own in fields.items()} == {
        name: next(csv.reader(io.StringIO(text))) for name, text in tables.items()
    }
    assert fields["usage.csv"]["Minutes a day"]["unit"] == "minutes"
    assert "percentage points" in fields["study_changes.csv"]["Change in long sessions low"]["unit"]
    assert package["temporal"]["start"] == str(audit.quality.first_day) and "Synthetic" in package["cautions"][0]
    for kind in ("study", "study_curve", "days"):
        shared = fields[f"{kind}_levels.csv"].keys() & fields[f"{kind}_changes.csv"].keys()
        assert shared <= {"For", "Policy", "Data"}


def test_a_change_in_a_share_is_in_points(days_run):
    assert show(Interval(mean=0.05, low=-0.012, high=0.1), "+z.1pt") == "+5.0 points (−1.2 to +10.0)"
    for name, table in all_tables(days_run.shared()).items():
        assert not [own for own, spec in table.columns.items() if own.startswith("Change in") and "%" in spec], name


def test_compare_finds_a_planted_difference_and_none_between_random_halves(audit_of, rows):
    is_even = pl.col.user_id.str.extract(r"(\d+)").cast(pl.Int64) % 2 == 0
    even, odd = (audit_of(rows.filter(own).drop("randomised"), timezone="UTC") for own in (is_even, ~is_even))
    assert Comparison.of({"even": even, "odd": odd}).headline == "These runs do not clearly differ"
    usual = odd.usage.minutes_per_day
    longer = odd.usage.model_copy(update={"minutes_per_day": Interval(**{end: own + 3 for end, own in usual})})
    both = Comparison.of({"even": even, "longer": odd.model_copy(update={"usage": longer})})
    gap = next(own.difference for own in both.gaps if own.measure.heading == "Minutes on a day of use")
    assert gap.mean == pytest.approx(usual.mean + 3 - even.usage.minutes_per_day.mean) and 0 < gap.low < 3 < gap.high
    assert both.headline == "These runs differ in minutes on a day of use"
    assert f"which is {gap.mean:.1f} minutes higher" in both.findings()[0] and not both.unlike


def test_compare_labels_runs_and_names_an_unlike_zone_and_minimum(fast_run, sample_log, tmp_path):
    settings = {"timezone": "Asia/Shanghai", "min_views": 20, "where": "duration_seconds<100", "quiet": True}
    compared = addictsim.compare(
        [fast_run, addictsim.audit(sample_log, tmp_path / "b", **settings)], tmp_path / "c.html"
    )
    page, year = compared.path.read_text(), str(fast_run.audit.quality.last_day.year)
    assert "the time zone" in str(compared) and "(--min-views)" in str(compared) and str(compared).count(year) >= 2
    assert all(
        own in page for own in ("Asia/Shanghai in b", "20 in b", "only rows where duration seconds is under 100")
    )
