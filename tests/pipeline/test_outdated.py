"""Runs that the releases wrote, made here by their own code from the repository's history."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim import store as manifest

RELEASES = {1: "4cca569", 2: "d1301ca"}
STUDY = {"policies": ["nfm"], "samples": 1, "sessions": 25, "horizon": 3, "llm_views": 100}
TEST = {"test_views": 50, "free_views": 10}
FAST = {"fast_members": 2, "fast_epochs": 1}


@pytest.fixture(scope="module")
def llm(brief):
    released = {name: value for name, value in brief.items() if name not in ("fitted_start", "trust")}
    return released | {"steps": 2, "validation_views": 10, "engine": "local"}


@pytest.fixture(scope="module")
def released(llm, tmp_path_factory):
    """By format, a folder with log.csv, run and run-export. The second has an LLM."""
    log = (
        addictsim.generate(users=30, videos=30, session_views=4, seed=5)
        .log.group_by("user_id", maintain_order=True)
        .head(12)
    )
    folders, writers = {}, []
    for number, commit in RELEASES.items():
        words = ["git", "archive", commit, "addictsim"]
        archive = shutil.which("git") and subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True)
        if not archive or archive.returncode:
            pytest.skip("the releases are not in this checkout's history")
        folders[number] = folder = tmp_path_factory.mktemp(commit)
        subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
        log.write_csv(folder / "log.csv")
        settings = STUDY | TEST | FAST | {"gap_minutes": 45} | (llm if number == 2 else {"simulator": "fast"})
        code = f"import addictsim; addictsim.export(addictsim.run('log.csv', 'run', quiet=True, **{settings!r}))"
        # Compiling the kernels would take longer than running them on so small a log.
        writers.append(
            subprocess.Popen([sys.executable, "-c", code], cwd=folder, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
        )
    assert [writer.wait() for writer in writers] == [0, 0]
    return folders


def opened(folder, tmp_path):
    return addictsim.Run(shutil.copytree(folder / "run", tmp_path / "old"))


def redone(capsys):
    return [line.partition(":")[0] for line in capsys.readouterr().err.splitlines() if ": done in" in line]


@pytest.mark.parametrize("number", RELEASES)
def test_a_released_run_opens_and_exports_as_outdated(released, fast_run, tmp_path, number):
    run = opened(released[number], tmp_path)
    assert {"audit", "fast", "evaluation", "whatif"} <= set(run.outdated) and str(run).startswith("Outdated")
    assert run.evaluation and run.studies == {"nfm": run.study} and len(run.views) and len(run.users)
    assert "log.csv" in run.report.read_text()
    exported = addictsim.export(run).path.iterdir()
    files = {file.name: file.read_text() for file in exported if file.suffix not in (".txt", ".pdf")}
    assert all("outdated" in text.lower() and "log.csv" not in text for text in files.values())
    assert "old (outdated)" in str(addictsim.compare([run, fast_run], tmp_path / "both.html"))
    with pytest.raises(addictsim.InputError, match=r"earlier release.*left alone"):
        addictsim.export(run, released[number] / "run-export")


def test_the_log_redoes_a_released_audit_and_its_other_results_stay(released, tmp_path, capsys):
    run, log = opened(released[1], tmp_path), released[1] / "log.csv"
    evaluation, study = run.evaluation, run.study
    with pytest.raises(addictsim.InputError, match=r"because --gap-minutes was 45 and is now \d+\. "):
        addictsim.audit(log, run.path)
    addictsim.audit(log, run.path, gap_minutes=45)
    assert redone(capsys) == ["Audit the log", "Write the report"]
    assert (run.evaluation, run.study) == (evaluation, study) and "audit" not in run.outdated
    assert {"fast", "evaluation", "whatif"} <= set(run.outdated)
    assert not any(path.stat().st_mode & 0o077 for path in run.path.rglob("*"))
    assert "fast" not in addictsim.update(run).outdated and run.fast().members == 2


def test_commands_redo_what_they_need_and_keep_the_llm_and_the_results(released, llm, tmp_path, capsys):
    run = opened(released[2], tmp_path)
    (checkpoint := run.path / ".scratch/llm-m2a/0123/checkpoint.safetensors").parent.mkdir(parents=True)
    checkpoint.write_text("step 7")
    adapter = (run.path / "simulators/llm-m2a/adapter/adapter_model.safetensors").read_bytes()
    evaluation, study, training = (run.path / "evaluation.json").read_bytes(), run.study, run.trainings["llm-m2a"]

    addictsim.whatif(run, **STUDY)
    assert redone(capsys)[:3] == ["Redo the outdated audit", "Fit habits and ranking", "Train the fast simulator"]
    assert run.stage("audit").settings["sessions"]["gap_minutes"] == 45 and "need the log" in str(run)
    assert list(run.studies) == ["nfm", "nfm-2"] and run.studies["nfm"] == study and "llm-m2a" in run.study.simulators
    assert set(run.outdated) == {"llm-m2a", "llm-base", "evaluation", "study-nfm"}
    addictsim.whatif(run, **STUDY)
    assert not redone(capsys)

    addictsim.train(run, quiet=True, **llm | {"steps": 4})
    addictsim.evaluate(run, quiet=True, **TEST)
    assert run.main_llm == "llm-m2a" and len(run.trainings["llm-m2a"].steps) == 4
    assert run.trainings["llm-m2a-outdated"] == training and "llm-m2a-outdated" in run.evaluation.simulators
    assert (run.path / "simulators/llm-m2a-outdated/adapter/adapter_model.safetensors").read_bytes() == adapter
    assert [file.read_bytes() for file in run.path.glob("outdated/*/evaluation.json")] == [evaluation]
    assert checkpoint.read_text() == "step 7" and "evaluation" not in run.outdated


def test_an_llm_of_other_views_plays_as_before_on_what_it_was_built_on(released, tmp_path):
    def forecast(run, views):
        basis = run.basis("llm-m2a")
        return run.simulator("llm-m2a", basis).replay(basis.logged(views).context[:5]).watch_nk

    run = opened(released[2], tmp_path)
    views = run.views
    before = forecast(run, views)
    halved = pl.read_csv(released[2] / "log.csv").with_columns(pl.col.watch_seconds / 2)
    addictsim.audit(halved, run.path, overwrite=True, quiet=True)
    addictsim.train(run, simulator="fast", quiet=True, **FAST)
    assert run.main_llm is None and np.array_equal(forecast(run, views), before)


def test_raising_one_method_outdates_that_stage_and_what_follows(own_run, monkeypatch, capsys):
    monkeypatch.setitem(manifest.METHODS, "basis", manifest.METHODS["basis"] + 1)
    assert own_run.outdated == ["fast"]
    assert own_run.environment().reset(seed=0) and not own_run.outdated
    assert redone(capsys) == ["Fit habits and ranking"]  # which gives the same bytes, so the rest stands
