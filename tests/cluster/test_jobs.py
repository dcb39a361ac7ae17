"""Real jobs on two local nodes, behind a token."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from ray.job_submission import JobSubmissionClient

import addictsim
from tests.sockets import assert_on_loopback

ROOT = Path(__file__).parents[2]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


def submitting(cluster, *words, **options):
    command = [sys.executable, "-m", "addictsim", "submit", "--address", cluster.dashboard, *map(str, words)]
    return subprocess.Popen(command, **PIPES, **options)


@pytest.fixture
def log(tmp_path, sample_log):
    sample_log.write_parquet(tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


def test_the_cluster_stays_on_loopback_and_wants_its_token(two_nodes):
    assert_on_loopback(two_nodes.keeper[0])
    assert httpx.get(f"{two_nodes.dashboard}/api/jobs/", trust_env=False).status_code == 401
    process = submitting(two_nodes, "train", "/run", env=os.environ | {"RAY_AUTH_TOKEN": "another"})
    (line,) = process.communicate()[0].splitlines()
    assert process.returncode == 1 and "wants its token" in line


def test_an_address_where_nothing_listens_is_one_line(two_nodes, monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", two_nodes.dashboard)
    with socket.socket() as closed, pytest.raises(addictsim.InputError, match="No Ray cluster takes jobs"):
        closed.bind(("127.0.0.1", 0))
        addictsim.submit("train", "/run", address=f"127.0.0.1:{closed.getsockname()[1]}")


def test_a_job_outlives_ctrl_c_and_gives_the_local_result(two_nodes, log, tmp_path):
    name = "a b'; touch injected; $(touch injected) `x` $HOME"
    words = ["audit", log.name, "--out", name, "--gap-minutes", 45, "--engine", "ray"]
    process = submitting(two_nodes, *words, cwd=tmp_path)
    job = re.search(r"addictsim-audit-\w+", process.stdout.readline())[0]
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130 and f"ray job stop --address {two_nodes.dashboard} {job}" in output
    assert "Traceback" not in output

    from addictsim.distributed.jobs import Jobs

    lines = []
    assert Jobs(two_nodes.dashboard).follow(job, lines.append) == ("succeeded", 0), "".join(lines)
    local = addictsim.audit(log, tmp_path / "local", gap_minutes=45, quiet=True).audit
    there = addictsim.Run(tmp_path / name).audit
    assert there.sessions == local.sessions and there.pooled.w == pytest.approx(local.pooled.w)
    assert "".join(lines) == JobSubmissionClient(two_nodes.dashboard).get_job_logs(job)
    assert "every worker node (2)" in "".join(lines)
    record = str(JobSubmissionClient(two_nodes.dashboard).get_job_info(job))
    assert os.environ["RAY_AUTH_TOKEN"] not in "".join(lines) + record


def test_a_refused_job_fails_before_any_work(two_nodes, log, tmp_path, tiny_model):
    process = submitting(two_nodes, "run", log, "--out", tmp_path / "run", "--recipe", "gpu", "--model", tiny_model())
    output = process.communicate()[0]
    assert process.returncode == 1 and re.search("Error: Training needs .* 1 GPU .*Ray has .* 0 GPU", output), output
    assert "Traceback" not in output and list(tmp_path.iterdir()) == [log]


def test_ray_job_submit_takes_an_entry_point_and_uploads_no_data(two_nodes, log, tmp_path, tiny_model):
    jobs = shutil.copytree(ROOT / "jobs", tmp_path / "jobs")
    shutil.copy(log, jobs / "private.parquet")
    (jobs / "private-token").write_text("private")
    words = ["python", "run.py", log, "--out", tmp_path / "new" / "run", "--model", tiny_model(), "--dry-run"]
    options = ["--address", two_nodes.dashboard, "--runtime-env", "jobs/runtime-env.yaml"]
    command = [Path(sys.executable).with_name("ray"), "job", "submit", *options, "--", *words]
    result = subprocess.run([*command, "--recipe", "two-cpu-trainers.yaml"], cwd=tmp_path, **PIPES)
    assert result.returncode == 0 and "every check passed" in result.stdout, result.stdout
    assert "2 training and 2 for rollouts" in result.stdout and set(tmp_path.iterdir()) == {log, jobs}
    assert list(two_nodes.folder.rglob("two-cpu-trainers.yaml"))
    assert not list(two_nodes.folder.rglob("private[.-]*"))


def test_every_stage_has_an_entry_point():
    from addictsim.pipeline.job import ARGUMENTS

    for verb in ARGUMENTS:
        assert f'main("job", "{verb}")' in (ROOT / "jobs" / f"{verb}.py").read_text()
