"""From a folder of exports to the sentences that the researcher, or one person, reads."""

import shutil
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from scipy import stats

import addictsim
from addictsim.addiction.donations import associate, split_half
from addictsim.cli import main
from addictsim.logs.synthetic.exports import FORMS, PRIVATE

LEFT_OUT = ["Zoë Broken", "=Quentin Pages"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """150 generated exports, of which a few are unpacked, and two that cannot be used."""
    made = addictsim.generate(
        tmp_path_factory.mktemp("study") / "in", exports=True, users=150, days=21, session_views=30
    )
    for archive in sorted(made.path.glob("*.zip"))[: len(FORMS)]:
        shutil.unpack_archive(archive, archive.with_suffix(""))
        archive.unlink()
    (made.path / f"{LEFT_OUT[0]}.zip").write_bytes(b"PK\3\4" + PRIVATE.encode())
    with zipfile.ZipFile(made.path / f"{LEFT_OUT[1]}.zip", "w") as archive:
        archive.writestr(f"Takeout/{PRIVATE}/watch-history.html", PRIVATE)
    return made


def audited(study, name, **settings):
    return addictsim.audit(study.path, study.path.parent / name, quiet=True, **settings)


@pytest.fixture(scope="module")
def run(study):
    return audited(study, "run", users=study.path / "survey.csv", timezone="UTC")


def contents(folder):
    """Every file as text, with tables unpacked."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    return {
        file.name: pl.read_parquet(file).write_csv() if file.suffix == ".parquet" else file.read_text(errors="replace")
        for file in files
    }


def test_minutes_a_day_are_near_the_truth(study, run):
    both = study.participants.join(run.users, "user_id", suffix="_found")
    true, found = both["minutes_per_day"].to_numpy(), both["minutes_per_day_found"].to_numpy()
    assert len(both) == len(run.users) == len(study.participants) > 140
    assert found.mean() == pytest.approx(true.mean(), rel=0.05) and np.corrcoef(true, found)[0, 1] > 0.98
    assert np.mean(np.abs(found / true - 1) < 0.1) > 0.9
    assert both["views"].to_list() == both["views_found"].to_list() and run.audit.views == both["views"].sum()
    assert run.audit.dropped["advertisement"] > 1000 and run.audit.source.synthetic


def test_nothing_else_of_an_export_reaches_the_run(study, run):
    assert PRIVATE in (study.path / "P001/user_data_tiktok.json").read_text()
    assert not [name for name, text in contents(run.path).items() if PRIVATE in text]


def test_not_even_a_hash_of_the_rest_is_kept(study, tmp_path):
    stages = []
    for number, rest in enumerate((PRIVATE, "something else")):
        text = (study.path / "P001/user_data_tiktok.json").read_text().replace(PRIVATE, rest)
        (tmp_path / "me.json").write_text(text)
        stages.append(addictsim.audit(tmp_path / "me.json", tmp_path / str(number), quiet=True).stage("audit"))
    assert (stages[0].settings, stages[0].files) == (stages[1].settings, stages[1].files)


def test_who_is_left_out_is_named_to_the_researcher_alone(study, run, capsys, monkeypatch, tmp_path):
    assert sorted(run.unusable["user_id"]) == sorted(LEFT_OUT) and "'=Quentin" in contents(run.path)["unusable.csv"]
    assert "could not be used: 2" in str(run) and "unusable.csv" in str(run)
    words = ["audit", study.path, "--out", run.path, "--users", study.path / "survey.csv", "--timezone", "UTC"]
    monkeypatch.setattr(sys, "argv", ["addictsim", *map(str, words)])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    said = capsys.readouterr().err
    assert all(name in said for name in LEFT_OUT) and "set history to JSON" in said and "already done" in said
    shared = contents(addictsim.export(run, tmp_path / "shared").path)
    assert "donation_reliability.csv" in shared
    for text in [*shared.values(), *(text for name, text in contents(run.path).items() if name != "unusable.csv")]:
        assert "Zoë" not in text and "Quentin" not in text
    assert not [name for name, text in shared.items() if name.endswith((".csv", ".html")) and "P001" in text]


def test_the_survey_and_reliability_are_in_the_summary_and_the_table(run):
    said, donation = run.summary(details=True), run.audit.donation
    assert "The survey's problem_use is clearly correlated with: " in said
    assert "survey's answers? Yes: most clearly for “problem use”" in str(run)
    assert {own.column for own in donation.associations} == {"problem_use", "sleep_hours"}
    assert all(abs(own.estimate.mean) < 0.3 for own in donation.associations if own.column == "sleep_hours")
    minutes = next(
        own for own in donation.associations if (own.column, own.measure) == ("problem_use", "minutes_per_day")
    )
    both = run.users.join(run.profiles(run.users["user_id"]), "user_id")
    assert minutes.estimate.mean == pytest.approx(stats.spearmanr(both["problem_use"], both["minutes_per_day"])[0])
    reliability = donation.reliability["minutes_per_day"].estimate
    assert 0.5 < reliability.low < reliability.high < 1
    assert run.users["minutes_per_day_reliability"].unique().to_list() == [reliability.mean]
    assert all(
        words in run.report.read_text() for words in ("Spearman–Brown", "Associations with the survey", "10 min")
    )


def test_the_totals_shown_for_another_cut_are_those_that_it_gives(study, run):
    other = audited(study, "other", longest_gap_minutes=2)
    shown = next(own for own in run.audit.donation.cuts if own.cut_minutes == 2)
    assert shown.change < -0.03 and other.users["minutes_per_day"].mean() == pytest.approx(
        shown.minutes_per_day, rel=0.01
    )
    assert other.users["night_share"].count() == 0 and "night_share" not in other.audit.donation.reliability


def test_partitions_and_a_period(study, run):
    split = audited(study, "split", timezone="UTC", partitions=3, sample_views=1000)
    assert split.users.sort("user_id").equals(run.users.sort("user_id"))
    early, late = (audited(study, "period", where=f"timestamp{sign}2025-03-12").audit for sign in ("<", ">="))
    assert early.views + late.views == run.audit.views and early.rows_read == run.audit.rows_read


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"where": "watch_seconds>5"}, "selects by timestamp"),
        ({"survey": "problem_use"}, "Add --users"),
        ({"longest_gap_minutes": 61}, "at most 60"),
    ],
)
def test_settings_that_do_not_fit_exports_are_refused(study, settings, fix):
    with pytest.raises(addictsim.InputError, match=fix):
        audited(study, "refused", **settings)


def test_no_simulator_is_trained_on_exports(run):
    with pytest.raises(addictsim.InputError, match="donated histories"):
        addictsim.train(run, simulator="fast", quiet=True)


def test_a_small_study_gets_its_table_and_shows_no_figure(study, tmp_path):
    for number in (9, 10, 11):
        shutil.copy(study.path / f"P{number:03}.zip", tmp_path)
    (tmp_path / "answers.csv").write_text("Participant;Score;Mood\nP009;1,5;ok\nP010;2;bad\n")
    settings = {"users": tmp_path / "answers.csv", "quiet": True}
    small = addictsim.audit(tmp_path, tmp_path / "run", survey="Score", **settings)
    assert small.users["user_id"].to_list() == ["P009", "P010", "P011"] and small.users["minutes_per_day"].min() > 0
    assert "users.parquet" in str(small) and "Reliability" not in small.report.read_text()
    for column, fix in {"mood": "Code its answers as numbers", "other": "It has participant, score, mood"}.items():
        with pytest.raises(addictsim.InputError, match=fix):
            addictsim.audit(tmp_path, tmp_path / "run", survey=column, **settings)


@pytest.mark.parametrize("source", ["P010.zip", "P002", "P004/TikTok/Activity/Watch History.txt"])
def test_one_person_gets_a_private_page_with_no_verdict(study, run, source, tmp_path):
    own = addictsim.audit(study.path / source, tmp_path / "me", timezone="UTC", quiet=True)
    page, minutes = own.report.read_text(), own.users["minutes_per_day"].item()
    assert minutes == pytest.approx(study.participants.filter(user_id=source[:4])["minutes_per_day"].item(), rel=0.2)
    for text in (page, str(own)):
        assert f"about {minutes:.0f} minutes" in text
        assert not any(
            word in text.lower() for word in ("verdict", "inconclusive", "reinforcing", "addiction", PRIVATE.lower())
        )
    assert page.count("<figure") == 2 and not own.path.stat().st_mode & 0o077
    with pytest.raises(addictsim.InputError, match="private"):
        addictsim.export(own, tmp_path / "shared")
    with pytest.raises(addictsim.InputError, match="private"):
        addictsim.compare([own, run], tmp_path / "shared.html")
    assert [path.name for path in tmp_path.iterdir()] == ["me"]


def test_one_unusable_export_says_how_to_get_the_right_one(study, tmp_path):
    with pytest.raises(addictsim.InputError, match="Ask for a new export in JSON: at takeout"):
        addictsim.audit(study.path / f"{LEFT_OUT[1]}.zip", tmp_path / "me", quiet=True)


def test_a_history_of_one_view_has_a_page(tmp_path):
    (tmp_path / "Watch History.txt").write_text("Date: 2024-03-01 20:15:00\nLink: https://tiktokv.com/share/video/1/\n")
    assert "on 1 of 1 days" in str(addictsim.audit(tmp_path / "Watch History.txt", tmp_path / "me", quiet=True))


def test_intervals_cover_a_planted_reliability_and_hold_together():
    rng, covered, false = np.random.default_rng(0), 0, 0
    halves = 6 / np.pi * np.arcsin(0.5 / 2)  # the rank correlation of normal halves that share half their variance
    for _ in range(200):
        first, second = rng.normal(size=60) + rng.normal(size=(2, 60))
        found = split_half(pl.Series(np.exp(first)), pl.Series(np.exp(second))).estimate
        covered += found.low < 2 * halves / (1 + halves) < found.high
        columns = [pl.Series(str(k), rng.normal(size=60).round()) for k in range(6)]
        tested = associate(columns[:2], columns[2:])
        assert all((own.p_value < 0.05) == (own.estimate.low * own.estimate.high > 0) for own in tested)
        false += any(own.p_value < 0.05 for own in tested)
    assert covered >= 182 and false <= 16
