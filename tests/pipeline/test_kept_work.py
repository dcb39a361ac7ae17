"""No command destroys what a user wrote, or what took time to make, without being told to."""

import json
import shutil
import stat

import polars as pl
import pytest

import addictsim
from addictsim import InputError
from addictsim.cli import _parse

STUDY = {"sessions": 60, "samples": 1, "quiet": True}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refused(folder, words, verb, *arguments, **settings):
    before = contents(folder)
    with pytest.raises(InputError, match=words) as caught:
        verb(*arguments, **settings)
    assert contents(folder) == before
    return str(caught.value)


@pytest.fixture(scope="module")
def studied_once(fast_run, tmp_path_factory):
    run = shutil.copytree(fast_run.path, tmp_path_factory.mktemp("studied") / "run")
    return addictsim.whatif(run, policies="nfm", **STUDY)


@pytest.fixture
def studied(studied_once, tmp_path):
    return addictsim.Run(shutil.copytree(studied_once.path, tmp_path / "run"))


def test_feeds_replace_only_unchanged_feeds_and_are_private(studied, tmp_path):
    feeds, log, link, table = (tmp_path / f"{name}.csv" for name in ("feeds", "log", "link", "table"))
    for sessions in (30, 40):
        addictsim.whatif(studied, export_feeds=feeds, sessions=sessions, quiet=True)
    assert pl.read_csv(feeds).n_unique(["user_id", "session_id"]) == 40
    assert stat.S_IMODE(feeds.stat().st_mode) == 0o600
    link.symlink_to(feeds)
    refused(tmp_path, "is a link", addictsim.whatif, studied, export_feeds=link, quiet=True)
    addictsim.generate(log, users=5)
    table.write_text("user_id,policy\n1,a\n")
    pl.read_csv(feeds).with_columns(policy=pl.lit("mine")).write_csv(feeds)
    for file, reason in ((log, "own feeds"), (table, "own feeds"), (feeds, "has been changed")):
        refused(tmp_path, f"{reason}.*left alone", addictsim.whatif, studied, export_feeds=file, quiet=True)


@pytest.mark.parametrize("edited", ["log.csv", "log.truth.json"])
def test_generate_replaces_neither_file_if_one_was_edited(tmp_path, edited):
    for users in (5, 6):
        addictsim.generate(tmp_path / "log.csv", users=users)
    assert json.loads((tmp_path / "log.truth.json").read_text())["users"] == 6
    with (tmp_path / edited).open("a") as file:
        file.write("\n")
    refused(tmp_path, f"{edited} has been changed", addictsim.generate, tmp_path / "log.csv", users=7)


def test_exports_and_comparisons_replace_only_themselves(studied, fast_run, tmp_path):
    addictsim.export(studied, out := tmp_path / "shared")
    addictsim.export(fast_run, out)
    assert stat.S_IMODE(out.stat().st_mode) & 0o005 and stat.S_IMODE((out / "report.html").stat().st_mode) & 0o004
    (out / "notes.txt").write_text("mine")
    refused(out, "changed or added to", addictsim.export, studied, out)
    (out / "notes.txt").unlink()
    next(out.glob("*.csv")).write_text("edited")
    refused(out, "changed or added to", addictsim.export, studied, out)
    for runs in ([studied, fast_run], [fast_run, studied]):
        addictsim.compare(runs, page := tmp_path / "both.html")
    page.write_text(page.read_text() + "<p>My remarks</p>")
    for file in (page, studied.report):
        refused(tmp_path, "left alone", addictsim.compare, runs, file)


def test_a_report_edited_inside_a_run_is_moved_aside(studied, capsys):
    studied.report.write_text("my remarks")
    addictsim.whatif(studied, policies="nfm", **STUDY | {"quiet": False})
    (kept,) = studied.path.glob("edited/*/report.html")
    assert kept.read_text() == "my remarks" and "Carry-over" in studied.report.read_text()
    assert str(kept.relative_to(studied.path)) in capsys.readouterr().err


def test_no_study_erases_another(studied, tmp_path):
    first = studied.study
    addictsim.whatif(studied, policies="nfm", **STUDY | {"samples": 2})
    addictsim.whatif(studied, policies="limit:5", name="Board", **STUDY)
    assert list(studied.studies) == ["nfm", "nfm-2", "Board"] and studied.studies["nfm"] == first
    assert studied.study == studied.studies["Board"] != first
    refused(tmp_path, "--policy differs", addictsim.whatif, studied, policies="mmr", name="board", **STUDY)
    addictsim.whatif(studied, policies="nfm", **STUDY)
    assert studied.study == first and len(studied.studies) == 3
    assert "Kept studies: nfm, nfm-2, Board." in str(studied) and "Limit of 5" in addictsim.show(studied, "Board")
    assert "Limit of 5" in (addictsim.export(studied, study="Board").path / "report.html").read_text()
    refused(tmp_path, "It has: nfm, nfm-2, Board", addictsim.export, studied, study="other")


def test_changed_settings_need_consent_to_discard_work(studied, sample_log, tmp_path):
    said = refused(
        tmp_path, "--overwrite", addictsim.audit, sample_log, studied.path, gap_minutes=5, where="user_id!=7"
    )
    assert "the fast simulator, the latest study" in said and "(nfm)" in said
    assert "--gap-minutes was" in said and "is now 5" in said and "--where differs" in said and "!=7" not in said
    refused(tmp_path, "the log differs", addictsim.audit, sample_log[1:], studied.path)
    refused(tmp_path, "the latest study.*--fast-epochs was 3", addictsim.train, studied, simulator="fast")
    first = studied.study
    addictsim.audit(sample_log[1:], studied.path, overwrite=True, quiet=True)
    assert studied.study is None and not studied.folder.finished("fast")
    assert studied.studies == {"nfm": first} and "nfm (outdated)" in str(studied)
    assert addictsim.audit(sample_log, studied.path, gap_minutes=5, quiet=True).audit.rows_read == len(sample_log)


def test_a_run_in_an_existing_folder_is_private(sample_log, tmp_path):
    (out := tmp_path / "run").mkdir(mode=0o755)
    addictsim.audit(sample_log, out, partitions=2, sample_views=1000, quiet=True)
    assert [path for path in (out, *out.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_the_folder_of_a_run_of_few_users_is_not_shown(sample_log, fast_run, tmp_path):
    run = addictsim.audit(sample_log.filter(pl.col.user_id < 3), tmp_path / "alice", quiet=True)
    comparison = addictsim.compare([fast_run, run], tmp_path / "both.html")
    texts = [str(run), str(addictsim.export(run)), str(comparison), comparison.path.read_text()]
    assert "run 2" in texts[2] and not any("alice" in text for text in texts)


@pytest.mark.parametrize(
    "line",
    [
        "audit LOG --out a --out b",
        "audit LOG --out a --timezone UTC --timezone=Asia/Tokyo",
        "audit LOG --out a --column age=a --column age=b",
        "whatif RUN --leaving --no-leaving",
        "whatif RUN --feeds a.csv --feeds b.csv",
        "submit train RUN --steps 1 --steps 2",
    ],
)
def test_a_second_value_for_one_option_is_refused(line):
    with pytest.raises(InputError, match="more than once"):
        _parse(line.split())


def test_repeated_groups_all_count():
    words = ["whatif", "RUN", "--group", "age<18", "--quiet", "--group", "gender=female", "--quiet"]
    assert list(_parse(words).settings["group"]) == ["age<18", "gender=female"]


@pytest.mark.parametrize("damage", [b"", b"{}", b"\0" * 4, b'{"kind": "addictsim run", "format_vers', None])
def test_a_damaged_manifest_is_called_that(studied, sample_log, tmp_path, damage):
    manifest = studied.path / "run.json"
    manifest.unlink() if damage is None else manifest.write_bytes(damage)
    refused(tmp_path, "run.json is (damaged|missing)", addictsim.audit, sample_log, studied.path)


def test_damaged_results_are_named_and_mended_without_loss(studied, sample_log, tmp_path):
    study = studied.study
    (studied.path / "audit.json").write_text("{")
    refused(tmp_path, "audit.json is missing or damaged", addictsim.Run, studied.path)
    assert addictsim.audit(sample_log, studied.path, quiet=True).study == study and not studied.outdated
    (studied.path / "whatif.json").unlink()
    assert "whatif.json is missing or damaged" in str(studied) and studied.studies == {"nfm": study}
    (studied.path / "simulators/fast.safetensors").write_text("")
    refused(tmp_path, "fast.safetensors is missing or damaged", addictsim.evaluate, studied)
