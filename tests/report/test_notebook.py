"""Results as a notebook shows them: short tables, DataFrames and figures, and an export's figure files."""

import html
import json
import pickle
import re
import shutil
from functools import partial
from xml.etree import ElementTree

import matplotlib
import polars as pl
import pytest
from matplotlib.figure import Figure

import addictsim
from addictsim.report.notebook import SECTIONS, presented
from addictsim.report.sharing import Shared

MARKUP = "<img src=x onerror=alert(1)> $a$"
QUICK = {"fast_members": 2, "fast_epochs": 1, "sessions": 150, "samples": 1, "timezone": "UTC", "quiet": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    log = addictsim.generate(users=70, videos=100, days=28, sessions_per_day=0.4).log
    names = {"male": MARKUP, "female": "乡村\x1b[2J"}
    log = log.with_columns(pl.col.gender.replace(names), user_id=pl.format("person{}x", "user_id"))
    run = addictsim.reproduce(
        log, tmp_path_factory.mktemp("notebook") / "run", simulator="fast", policies="cap", **QUICK
    )
    custom = dict.fromkeys(["for person7x", "<b>mine</b>"], lambda table: table.sort("duration_seconds"))
    return addictsim.whatif(run, policies="mmr:0.3", custom=custom, sessions=150, samples=1, quiet=True)


def results(run):
    parts = [getattr(run.audit, path.removeprefix("audit.")) for path in SECTIONS if path.startswith("audit.")]
    return [
        own
        for own in (run, run.audit, *parts, run.evaluation, run.evaluation.days, run.study, run.reproduction)
        if own is not None
    ]


def test_every_result_is_a_short_table_that_converts_and_plots_and_names_nobody(run):
    for result in results(run):
        text, page = repr(result), result._repr_html_()
        assert 3 <= len(text.splitlines()) <= 40 and len(text) < 4000 and page.count("<table>") == 1
        assert "synthetic" in text and "\x1b" not in text
        assert {tag.tag for tag in ElementTree.fromstring(page).iter()} <= {
            *("div", "p", "b", "small", "table", "thead", "tbody", "tr", "th", "td")
        }
        frame = result.to_pandas()
        assert len(frame) and all(name.isidentifier() for name in frame.columns)
        assert "person" not in text + page + frame.to_csv()
    for result in (run, run.audit.usage, run.evaluation, run.study, run.reproduction):
        assert isinstance(figure := result.plot(), Figure) and "Data: synthetic" in figure._repr_svg_()
    assert all("person" not in run.to_polars(name).write_csv() for name in run.table_names)
    assert html.escape(MARKUP) in run.audit.groups._repr_html_() and "&lt;b&gt;mine" in run.study._repr_html_()


def test_the_frames_hold_the_figures_of_the_json_files(run):
    def stored(name):
        return json.loads((run.path / f"{name}.json").read_text())

    def ends(result, columns=("mean", "low", "high"), **keys):
        return list(result.to_polars().filter(group="everyone", **keys).select(columns).row(by_predicate=pl.lit(True)))

    carryover, errors = stored("audit")["carryover"], stored("evaluation")["simulators"]["fast"]["intervals"]
    assert ends(run.audit, measure="carryover") == [carryover[end] for end in ("effect", "low", "high")]
    assert ends(run.evaluation, simulator="fast", measure="crps") == list(errors["crps"].values())
    week = stored("evaluation")["days"]["recent"]["intervals"]["crps"]
    for result in (run.evaluation, run.evaluation.days):
        assert ends(result, simulator="recent", measure="days.crps") == list(week.values())
    change = stored("whatif")["simulators"]["fast"]["policies"]["mmr:0.3"]["minutes_per_session"]["change"]
    keys = {"policy": "mmr:0.3", "outcome": "minutes_per_session"}
    assert ends(run.study, ("change", "change_low", "change_high"), **keys) == list(change.values())
    assert f"{change['mean']:+z.2f}".replace("-", "−") in repr(run.study)
    frame = run.study.to_polars()
    assert not frame.select("simulator", "policy", "group", "outcome").is_duplicated().any()
    assert set(frame["policy"]) == {"logged", "mmr:0.3", "Own policy 1", "<b>mine</b>"}


def test_a_result_is_still_its_record(run):
    audit = run.audit
    assert audit == type(audit).model_validate_json(audit.model_dump_json())
    assert audit.model_dump(mode="json") == json.loads((run.path / "audit.json").read_text())
    assert run.evaluation.model_dump(mode="json") == json.loads((run.path / "evaluation.json").read_text())
    assert repr(pickle.loads(pickle.dumps(run.study))) == repr(run.study)
    assert len(repr(run.study.simulators)) < 1000 and str(run) == run.summary()
    with pytest.raises(addictsim.InputError, match="ask the result that holds it"):
        run.study.simulators["fast"].plot()
    with pytest.raises(addictsim.InputError, match=r"no table called group\. It has: estimates, .*study_groups"):
        run.study.to_pandas("group")


def test_a_study_over_days_has_the_same_columns(run, tmp_path):
    over_days = addictsim.whatif(
        shutil.copytree(run.path, tmp_path / "run"), days=7, policies="daily-limit:5", quiet=True
    )
    frame, stored = over_days.study.to_polars(), json.loads((over_days.path / "whatif.json").read_text())
    row = frame.filter(policy="daily-limit:5", group="everyone", outcome="minutes_per_day")
    expected = stored["simulators"]["fast"]["policies"]["daily-limit:5"]["minutes_per_day"]
    assert frame.schema == run.study.to_polars().schema and row["change"].item() == expected["change"]["mean"]
    assert len(repr(over_days.study)) < 2000 and "Limit of 5" in over_days.study.plot()._repr_svg_()
    assert "assumed to keep to a policy" in " ".join(repr(over_days).split())


def test_a_training_log_has_a_row_for_each_step(run, trainings):

    log = trainings["llm-m2a"]
    log = presented(log, "trainings", partial(Shared.of, run.audit, trainings={"llm-m2a": log}), outdated=True)
    assert log.to_polars()["reward"].to_list() == [None, None, -0.5, -0.4]
    assert "Outdated" in repr(log) and "someone" not in repr(log) and "outdated" in log.plot()._repr_svg_()


def test_too_few_users_show_no_figure(sample_log, tmp_path):
    few = addictsim.audit(sample_log.filter(pl.col.user_id < 5), tmp_path / "person3x", quiet=True)
    for result in (few, few.audit, few.audit.usage, few.audit.carryover):
        assert (
            set(re.findall(r"\d+", repr(result))) <= {str(few.audit.users), "20"}
            and "<table" not in result._repr_html_()
        )
        for ask in (result.to_pandas, result.plot):
            with pytest.raises(addictsim.InputError, match="fewer than 20"):
                ask()
    assert not {".svg", ".pdf"} & {file.suffix for file in addictsim.export(few).path.iterdir()}


def test_a_comparison_has_a_row_for_each_run(run, fast_run, tmp_path):
    other = shutil.copytree(fast_run.path, tmp_path / "other")
    both = addictsim.compare([run, other], tmp_path / "both.html")
    assert both.to_polars().select("run", "carry_over").rows() == [
        ("run", run.audit.carryover.effect),
        ("other", fast_run.audit.carryover.effect),
    ]
    assert "other" in both.plot("curves")._repr_svg_() and "Synthetic" in repr(both) and str(both) == both.summary


def test_an_export_has_each_figure_of_the_report_as_svg_and_pdf(run, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):  # the user's own style must not matter
        written = addictsim.export(run, tmp_path / "shared")
    figures = sorted(written.path.glob("*.svg"))
    assert len(figures) == (written.path / "report.html").read_text().count("<figure>") > 8
    assert sorted(file.stem for file in figures) == sorted(run.figure_names)
    texts = {file.stem: list(ElementTree.parse(file).getroot().itertext()) for file in figures}
    assert all("Data: synthetic" in own and "person" not in "".join(own) for own in texts.values())
    assert "Own policy 1" in texts["study_changes"] and any(text.startswith("<img") for text in texts["groups"])
    for file in figures:
        pdf = file.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"CreationDate" not in pdf


def test_reproduce_with_the_fast_simulator_trains_no_llm(run, sample_log, tmp_path):
    ours = run.reproduction.to_polars().filter(source="This log", strategy="Fast simulator")
    assert ours["session_mae"].item() == run.evaluation.simulators["fast"].session_mae and not run.trainings
    assert "Published: KuaiRec" in run.report.read_text() and "No LLM was trained" in str(run)
    with pytest.raises(addictsim.InputError, match="--simulator fast trains none"):
        addictsim.reproduce(sample_log, tmp_path / "run", simulator="fast", vary="beta=1")
