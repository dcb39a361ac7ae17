import csv
import io
import re
import subprocess
import sys

import polars as pl
import pytest

from addictsim.report import Table, show
from addictsim.report.summary import summarise
from addictsim.report.tables import aggregate_tables
from addictsim.stats.intervals import Interval


def test_the_summary_gives_the_label_the_verdict_and_who_stands_out(audit):
    sentences = summarise(audit)
    assert "synthetic" in sentences[0]
    assert "reinforcing" in sentences[1]
    assert f"about {2**audit.carryover.effect - 1:.0%} longer" in sentences[2]
    assert "Carry-over differs by age (under 18 +0." in " ".join(sentences)
    assert "not evidence of addiction" in sentences[-1]


@pytest.mark.parametrize("verdict", ["satiating", "none detected", "inconclusive"])
def test_each_verdict_is_named_and_a_null_one_gives_its_reason(audit, verdict):
    finding = {"verdict": verdict, "effect": -0.1, "low": -0.15, "high": -0.05, "reason": "Because."}
    sentences = summarise(audit.model_copy(update={"carryover": audit.carryover.model_copy(update=finding)}))
    assert verdict in sentences[1]
    assert ("7% shorter" if verdict == "satiating" else "Because.") in sentences[2]


def test_a_simulator_is_judged_by_its_paired_interval(audit, evaluation):
    fast, llm = summarise(audit, evaluation)[-2:]
    assert "better than one median for all (0.400); not clearly different from boosted trees (0.350)" in fast
    assert "and the untrained model (0.600); worse than boosted trees" in llm


def test_the_summary_does_not_load_matplotlib():
    code = "import sys, addictsim.report.summary, addictsim.report.tables; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_exported_tables_are_rectangular_exact_and_safe(audit, evaluation):
    tables = {name: list(csv.reader(io.StringIO(text))) for name, text in aggregate_tables(audit, evaluation).items()}
    assert {"pooled.csv", "groups.csv", "usage.csv", "simulator_errors.csv"} <= set(tables)
    for header, *rows in tables.values():
        assert len(set(header)) == len(header)
        assert all(len(row) == len(header) and row[-1] == "synthetic" for row in rows)
        assert not any(cell.startswith(("=", "person")) for row in rows for cell in row)
    assert [float(cell) for cell in tables["pooled.csv"][3][1:4]] == list(dict(audit.pooled.intervals["w"]).values())
    assert min(int(row[2]) for row in tables["groups.csv"][1:]) >= 20


def test_a_log_of_one_view_sessions_exports_only_what_concerns_the_log(audit_of, rows):
    thin = audit_of(rows.with_columns(session_id=pl.int_range(pl.len())).drop("randomised"))
    assert thin.quality.too_thin and set(aggregate_tables(thin)) <= {
        "rows.csv",
        "quality.csv",
        "usage.csv",
        "usage_differences.csv",
    }


def test_minors_nights_come_first_and_are_tested(audit_of, rows):
    start = pl.col.timestamp.min().over("user_id", pl.col.timestamp.dt.date())
    at_night = pl.col.timestamp.dt.truncate("1d") + pl.duration(hours=1) + (pl.col.timestamp - start) / 8
    audit = audit_of(
        rows.with_columns(timestamp=pl.when(pl.col.age < 18).then(at_night).otherwise("timestamp")), timezone="UTC"
    )
    text = " ".join(summarise(audit))
    assert re.search(r"under 18 spend 100.0% .* at night, against \d\d\.\d% for other users: a clear difference", text)
    assert "Time spent differs by age in the share at night (under 18 100.0%" in text
    assert "No clear difference" not in text
    assert "under 18" in aggregate_tables(audit)["usage_differences.csv"].splitlines()[1]


@pytest.mark.parametrize("label", ["=1+1", "+1", "-124", "@SUM(A1)", " =1", "\t1", "＝1"])
def test_text_never_becomes_a_formula_and_numbers_stay_numbers(label):
    header, row = csv.reader(io.StringIO(Table({label: "", "n": ""}, [[label, -0.5]]).to_csv()))
    assert header[0] == row[0] == f"'{label}"
    assert row[1] == "-0.5"


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (None, "–"),
        (12345, "12,345"),
        (-1e-9, "0.0000"),
        (1234.56, "1,235"),
        (Interval(mean=-0.0312, low=-0.05, high=0.001), "−0.0312 (−0.0500 to 0.0010)"),
    ],
)
def test_numbers_are_shown_to_about_three_digits(value, shown):
    assert show(value) == shown
