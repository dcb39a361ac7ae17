"""Recipes, and what is refused before a cluster is asked."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import addictsim
from addictsim.pipeline.job import Job, absolute_only
from addictsim.pipeline.options import Options
from addictsim.pipeline.submit import copy_code
from addictsim.pipeline.train import llm_settings

ROOT = Path(__file__).parents[2]
STATED = "trainer_gpus: 0\nvllm_gpus: 0\nadapters: in-process\nmodels: null\n"


def training(recipe, **settings):
    return llm_settings(Job.of("run", ("/log", "/run"), settings, recipe, False, absolute_only).options())


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_a_recipe_means_the_same_in_a_job_as_in_a_command(name, method):
    assert training(name, method=method) == llm_settings(Options("run", {"recipe": name, "method": method}))


@pytest.mark.parametrize(("name", "workers"), [("a800x4", 2), ("nodes", 4)])
def test_larger_recipes_change_only_the_hardware(name, workers):
    config, resources = training(name)
    assert config == training("gpu", model="/shared/models/Qwen/Qwen2.5-7B-Instruct")[0]
    assert (resources.workers, resources.rollout_backend, resources.bundle["GPU"]) == (workers, "vllm", 1)


def test_typed_options_win_over_the_recipe():
    config, resources = training("a800x4", workers=1, steps=10, model="/elsewhere")
    assert (resources.workers, config.steps, config.model) == (1, 10, "/elsewhere")
    assert training("a800x4", shard=True)[1].shard
    assert training("a800x4", model="a/b")[0].model == "/shared/models/a/b"
    assert training(ROOT / "jobs" / "two-cpu-trainers.yaml")[1].processes == 4


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("trainer_gpus: 1", "vllm_gpus: Field required"),
        (STATED.replace("vllm_gpus: 0", "vllm_gpus: 2"), "equal trainer_gpus"),
        (STATED.replace("in-process", "object-store"), "adapters must be"),
        (STATED.replace("null", "models"), "models: "),
        (STATED + "settings: {stepz: 3}", "no setting called stepz"),
        (STATED + "settings: {steps: many}", "--steps: "),
        (STATED + "settings: {gpu: true}", "cannot hold gpu"),
        ("!!python/object/apply:os.getpid []", "not YAML"),
        ("", "valid dictionary"),
    ],
)
def test_a_mistake_in_a_recipe_is_named(tmp_path, text, named):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(addictsim.InputError, match=named):
        training(tmp_path / "own.yaml")


@pytest.mark.parametrize(
    ("arguments", "settings", "named"),
    [
        (("serve", "/run"), {}, "cannot be a job"),
        (("audit", "/log"), {}, "takes these paths: log, out"),
        (("audit", pl.DataFrame(), "/run"), {}, "must be a path"),
        (("audit", "s3://key:hush@bucket/log", "/run"), {}, "holds credentials"),
        (("audit", "/log", "/run"), {"users": "s3://bucket/users?secret_key=hush"}, "holds credentials"),
        (("audit", "/log", "/run"), {"engine": "local"}, "leave out --engine local"),
        (("train", "/run"), {"recipe": "huge"}, "neither a800x4, cpu, gpu, nodes"),
        (("train", "/run"), {"reward": abs}, "Python function"),
        (("train", "/run"), {}, "Give --address"),
        (("train", "/run"), {"address": "ray://127.0.0.1:1"}, "dashboard"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(monkeypatch, arguments, settings, named):
    monkeypatch.delenv("RAY_API_SERVER_ADDRESS", raising=False)
    with pytest.raises(addictsim.InputError, match=named) as refusal:
        addictsim.submit(*arguments, **settings)
    assert "hush" not in str(refusal.value)


def test_a_job_refuses_to_write_where_ray_would_delete_it():
    with pytest.raises(addictsim.InputError, match="runs/mine must be an absolute path"):
        Job.of("audit", ("/log", "runs/mine"), {}, "cpu", False, absolute_only)


def test_the_shipped_code_is_the_whole_package_and_nothing_else(tmp_path):
    def files(folder):
        found = (file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
        return {file.relative_to(folder) for file in found}

    copy_code(first := tmp_path / "first")
    assert files(first / "addictsim") == files(ROOT / "addictsim")
    # The copy is laid out as a wheel's would be, so this also ships from an installed package.
    shipped = files(first)
    for stray in ("watch.csv", "addictsim/.env", "addictsim/keys.yaml", "addictsim/logs/run/users.parquet"):
        (first / stray).parent.mkdir(exist_ok=True)
        (first / stray).write_text("private")
    ship = "import sys, addictsim.pipeline.submit as s; s.copy_code(s.Path(sys.argv[1])); print(s.__file__)"
    source = subprocess.check_output([sys.executable, "-c", ship, tmp_path / "second"], cwd=first, text=True)
    assert source.startswith(str(first)) and files(tmp_path / "second") == shipped
