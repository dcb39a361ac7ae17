import json
import socket
import subprocess
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest

import addictsim
from addictsim.pipeline.options import CONFIGS, fields_of
from addictsim.pipeline.whatif import load_feeds

QUICK = {"simulator": "fast", "fast_epochs": 2, "fast_members": 2, "policies": ["nfm", "cpfair"], "samples": 1}


def cli(*arguments):
    return subprocess.run([sys.executable, "-m", "addictsim", *map(str, arguments)], capture_output=True, text=True)


def redone(capsys):
    return [line.partition(":")[0] for line in capsys.readouterr().err.splitlines() if ": done in" in line]


def test_a_rerun_redoes_exactly_what_is_outdated(sample_log, tmp_path, capsys):
    log, out = tmp_path / "log.csv", tmp_path / "run"
    sample_log.write_csv(log)
    addictsim.run(log, out, **QUICK)
    everything = redone(capsys)
    addictsim.run(log, out, **QUICK)
    assert redone(capsys) == []
    addictsim.run(log, out, **QUICK | {"samples": 2})
    assert redone(capsys) == ["Simulate the policies", "Write the report"]
    addictsim.run(log, out, timezone="UTC", **QUICK | {"samples": 2})
    assert redone(capsys) == ["Audit the log", "Write the report"]
    sample_log[1:].write_csv(log)
    run = addictsim.audit(log, out, overwrite=True, quiet=True)
    assert run.evaluation is None and not (out / "whatif.json").exists()
    addictsim.run(log, out, **QUICK)
    assert redone(capsys) == everything[1:]


def test_the_same_seed_gives_the_same_files_and_the_predictions_give_the_scores(sample_log, tmp_path):
    seeds = {"one": 0, "again": 0, "other": 1}
    one, again, other = (
        addictsim.run(sample_log.to_pandas(), tmp_path / name, seed=seed, quiet=True, **QUICK)
        for name, seed in seeds.items()
    )
    for file in ("audit.json", "users.parquet", "evaluation.json", "predictions.parquet", "whatif.json"):
        assert (one.path / file).read_bytes() == (again.path / file).read_bytes() != (other.path / file).read_bytes()
    for (name,), rows in one.predictions.to_pandas().groupby(["simulator"]):
        error = np.log10(1 + rows.predicted_seconds) - np.log10(1 + rows.watch_seconds)
        scores, by_session = one.evaluation.simulators[name], error.groupby([rows.user_id, rows.session]).sum()
        assert (scores.video_mae, scores.session_mae) == pytest.approx((error.abs().mean(), by_session.abs().mean()))


def test_the_paper_method_reaches_every_stage(sample_log, tiny_model, tmp_path):
    sizes = {"steps": 2, "test_views": 50, "free_views": 10, "validation_views": 10, "llm_views": 100, "sessions": 25}
    settings = QUICK | sizes | {"simulator": "llm", "model": tiny_model(), "engine": "local", "quiet": True}
    run = addictsim.run(sample_log, tmp_path, method="paper", **settings)
    training = run.stage("llm-m2a").settings["training"]
    assert (training["beta"], training["epsilon"], training["reward"], training["prompt"]) == (
        0.9,
        0.3,
        "utility",
        "per-view",
    )
    assert run.audit.settings.stock == "positional"
    assert not addictsim.whatif(run, policies="nfm", sessions=25, llm_views=100, quiet=True).study.config.leaving


def test_exported_feeds_come_back_whole_and_stay_text(sample_log, tmp_path):
    log = sample_log.with_columns(video_id="=" + pl.col.video_id.cast(pl.String))
    run, file = addictsim.run(log, tmp_path / "run", quiet=True, **QUICK), tmp_path / "feeds.csv"
    addictsim.whatif(run, export_feeds=file, sessions=80, quiet=True)
    feeds = pl.read_csv(file)
    assert feeds["video_id"].str.starts_with("'=").all()
    feeds.sort("score", descending=True, maintain_order=True).with_columns(policy=pl.lit("mine")).write_csv(
        file, separator=";"
    )
    assert cli("whatif", run.path, "--feeds", file, "--policy", "nfm", "random", "--samples", 2).returncode == 0
    policies = run.study.simulators["fast"].policies
    assert policies["mine"].minutes_per_session.mean == pytest.approx(policies["nfm"].minutes_per_session.mean)
    assert "random" in policies


def test_feeds_as_people_save_them(tmp_path):
    file = tmp_path / "feeds.csv"
    file.write_text(
        "\ufeffMy feeds\nPolicy; User ID; Session ID; Video ID\nmine; 007; 1; 12.0\n  \n;;;\n", encoding="utf-8"
    )
    assert load_feeds(file).rows() == [("mine", "007", "1", "12")]


def test_export_and_compare_hold_no_user(sample_log, tmp_path):
    log = sample_log.with_columns(user_id="person-" + pl.col.user_id.cast(pl.String))
    runs = [
        addictsim.run(log, tmp_path / name / "run", sigma=sigma, quiet=True, **QUICK)
        for name, sigma in (("a", 0.9), ("b", 0.5))
    ]
    addictsim.export(runs[0])
    files = [*addictsim.export(runs[0]).path.iterdir(), addictsim.compare(runs, tmp_path / "both.html").path]
    assert {"report.html", "both.html"} < {file.name for file in files}
    assert not any(
        "person-" in text for text in [str(runs[0]), *(file.read_text("utf-8", "replace") for file in files)]
    )
    with pytest.raises(addictsim.InputError, match="left alone"):
        addictsim.export(runs[0], tmp_path / "a")


def test_policies_that_a_log_cannot_test_are_named(sample_log, tmp_path):
    sparse = addictsim.generate(users=60, sessions_per_user=12, session_views=1.05).log
    flat, short = (
        addictsim.run(log, tmp_path / name, quiet=True, **QUICK)
        for name, log in (("flat", sample_log.drop("category")), ("short", sparse))
    )
    assert "CP-Fair cannot be tested on this log: it has no categories" in flat.summary(details=True)
    assert "it has no categories" in str(flat) and any("topic or category" in own for own in flat.first_page().requests)
    assert flat.study.simulators["fast"].policies["nfm"].sessions_changed > 0.9
    assert "cannot be tested on this log: too few sessions" in str(short)
    assert "only part of each feed" in short.summary(details=True)


def test_a_grid_resumes_and_is_reported_beside_the_paper(sample_log, brief, tmp_path, capsys):
    sizes = {"test_views": 500, "free_views": 20, "llm_views": 100, "sessions": 25, "engine": "local"}
    settings = (
        {name: value for name, value in QUICK.items() if name != "simulator"} | brief | sizes | {"ablations": False}
    )
    addictsim.reproduce(sample_log, tmp_path, strategies=["grpo", "m2a"], seeds=1, quiet=True, **settings)
    run = addictsim.reproduce(sample_log, tmp_path, strategies=["grpo", "m2a"], seeds=2, vary="beta=2", **settings)
    trained = [title for title in redone(capsys) if title.startswith("Train")]
    assert trained == ["Train llm-grpo-seed-1", "Train llm-m2a-seed-1", "Train llm-m2a-beta-2"]
    scores, gap = run.evaluation.simulators, run.reproduction.m2a_minus_grpo["session_mae"]
    by_seed = [scores[f"llm-m2a{seed}"].session_mae - scores[f"llm-grpo{seed}"].session_mae for seed in ("", "-seed-1")]
    assert gap.low < gap.mean == pytest.approx(np.mean(by_seed)) and by_seed[0] != by_seed[1]
    assert "Published: KuaiRec" in run.report.read_text()


def test_a_log_with_nothing_to_hold_out_keeps_its_audit(tmp_path):
    log = addictsim.generate(users=30, sessions_per_user=1).log
    with pytest.raises(addictsim.InputError, match="nothing can be held out"):
        addictsim.run(log, tmp_path, quiet=True)
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("audit {}/absent.csv --out {}/run", "absent.csv"),
        ("audit {}/notes.csv --out {}/run", "user_id"),
        ("run {}/notes.csv --out {}", "not an AddictSim run"),
        ("run {}/notes.csv --out {}/run --sigma 7", "--sigma"),
        ("run {}/notes.csv --out {}/run --policy magic", "no policy"),
        ("audit {}/notes.csv", "--out"),
        ("evaluate {}/run", "addictsim audit"),
        ("generate --out {}/notes.csv", "left alone"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(tmp_path, arguments, named):
    (tmp_path / "notes.csv").write_text("what,when\nmilk,today\n")
    result = cli(*arguments.replace("{}", str(tmp_path)).split())
    assert result.returncode != 0 and named in result.stderr and len(result.stderr.splitlines()) == 1, result.stderr
    assert [(file.name, file.stat().st_size) for file in tmp_path.iterdir()] == [("notes.csv", 21)]


def test_an_address_where_no_cluster_answers_is_refused(sample_log, tmp_path):
    with socket.socket() as closed, pytest.raises(addictsim.InputError, match="No Ray cluster answers"):
        closed.bind(("127.0.0.1", 0))
        addictsim.audit(sample_log, tmp_path / "run", address=f"127.0.0.1:{closed.getsockname()[1]}", quiet=True)


def test_help_and_the_training_step_import_nothing_heavy():
    def imported(statement):
        code = f"import sys, json; {statement}; print(json.dumps(list(sys.modules)))"
        return set(json.loads(subprocess.check_output([sys.executable, "-c", code])))

    assert not imported("import addictsim.cli") & {"numpy", "polars", "torch", "ray"}
    assert not imported("import addictsim.training.loop") & {"ray", "vllm"}
    bare = imported("import addictsim.training.objectives, addictsim.simulators.llm.network")
    assert not bare & {"addictsim.basics", "polars", "numba"}


def test_no_two_settings_share_a_keyword_by_accident():
    for verb, configs in CONFIGS.items():
        # `submit` takes the settings of every verb, and passes on those of one.
        shared = {"leaving", "policies"} if verb == "submit" else {"leaving"}
        counts = Counter(keyword for config in configs for keyword in fields_of(config))
        assert {keyword for keyword, count in counts.items() if count > 1} <= shared
