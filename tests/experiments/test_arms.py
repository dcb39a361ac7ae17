"""The table of arms as people save it, and the mistakes in it."""

import polars as pl
import pytest

from addictsim import InputError
from addictsim.experiments import ExperimentConfig
from addictsim.experiments.arms import Assignment, read_arms
from addictsim.logs.read import ReadConfig

ROWS = [(f"{number:03}", "limit" if number % 2 else "control", 13 + number % 5) for number in range(60)]


def assigned(tmp_path, text, reading=None, **settings):
    (tmp_path / "arms.csv").write_text(text, encoding="utf-8", newline="")
    reading = reading or ReadConfig()
    found = Assignment.of(read_arms(tmp_path / "arms.csv", reading), ExperimentConfig(**settings), reading, 30_000)
    names = [found.names[code].lower() for code in found.arm]
    return sorted(zip(found.user_ids, names, (found.start - 20_147).tolist(), strict=True))


def lines(header, row, end="\n"):
    return end.join([header, *(row.format(*own) for own in ROWS)]) + end


@pytest.mark.parametrize(
    "text",
    [
        lines("user_id,arm,start", "{},{},2025-03-{}"),
        "\ufeffAssignments;;\r\n" + lines("User ID;Variant;Start Date", " {} ; {} ;{}.03.2025", "\r\n") + ";;\r\n",
        lines("arm\tuserId\tassigned_at\tnote", '{1}\t="{0}"\t2025-03-{2}T18:30:00Z\tx'),
        2 * lines("user_id,arm,start", "{},{},2025-03-{}").replace("control", "Control", 3),
    ],
)
def test_every_spelling_gives_the_same_assignment(tmp_path, text):
    assert assigned(tmp_path, text) == ROWS


def test_ids_and_times_are_read_as_the_logs_were(tmp_path):
    reading = ReadConfig(columns={"user_id": "pid"}, timezone="Asia/Shanghai")
    found = assigned(tmp_path, lines("pid,arm,start", "{},{},2025-03-{}T18:30:00Z"), reading)
    assert found == [(user, arm, day + 1) for user, arm, day in ROWS]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (lines("user_id,side", "{},{}"), {}, "no column arm"),
        (lines("user_id,arm", "{},{}"), {}, "give --start"),
        (lines("user_id,arm", "{},{}"), {"start": "soon"}, "--start cannot be read"),
        (lines("user_id,arm", "{},{}"), {"start": "2025-03-10", "end": "2025-03-01"}, "ends before it starts"),
        (lines("user_id,arm", "{},{}"), {"start": "2060-01-01"}, "starts after the log"),
        (lines("user_id,arm", "{},{}"), {"control": "b"}, "--control names no arm"),
        (lines("user_id,arm", "{},x{}"), {}, "Say which arm is the control"),
        (lines("user_id,arm", "{},all"), {}, "2 to 32 arms"),
        (lines("user_id,arm", "{},{}") + "61,limt\n", {"start": "2025-03-10"}, "limt has fewer than 20"),
        (lines("user_id,arm,start", "{},{},never"), {}, "start in the table of arms cannot be read"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        assigned(tmp_path, text, **settings)


def test_a_user_in_two_arms_counts_in_the_first():
    rows = [*ROWS, ("000", "limit", 20), ("001", "control", 14)]
    table = pl.DataFrame(rows, ["user_id", "arm", "start"], orient="row").cast({"start": pl.Int32})
    found = Assignment.of(table, ExperimentConfig(), ReadConfig(), 100)
    arms = dict(zip(found.user_ids, found.arm, strict=True))
    assert (found.in_two_arms, arms["000"], "001" in arms) == (2, 0, False)
    assert {"000", "001"} <= set(found.treated_from["user_id"])
