"""The installed command, with the real pretrained model, its own embedded Ray and real HTTP."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import addictsim
from tests.sockets import assert_on_loopback

SMALL = shlex.split(
    "--steps 12 --views-per-step 32 --group-size 4 --rollout-views 3 --lora-layers 4 --checkpoint-steps 2 "
    "--validation-views 10 --rollouts-per-step 2 --trust 1 --recipe cpu"
)
WEIGHTS = "simulators/llm-m2a/adapter/adapter_model.safetensors"


def started_by(mark):
    """Every live process that inherited the mark, wherever it has been re-parented."""
    found = []
    for process in psutil.process_iter(["cmdline"]):
        with suppress(psutil.Error):
            if process.environ().get("ADDICTSIM_TEST") == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(condition, process=None, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.1)


@contextmanager
def command(*arguments):
    """Whatever happens in the block, the command must have left no process behind by its end."""
    mark = os.urandom(8).hex()
    # Ray's process titles would otherwise overwrite the environment that `started_by` reads.
    environment = os.environ | {"ADDICTSIM_TEST": mark, "SPT_NOENV": "1"}
    words = [sys.executable, "-m", "addictsim", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, env=environment, text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
            # After SIGKILL nothing of ours can run, and two idle agents of Ray's take a minute to end by themselves.
            spared = "Agent" if process.returncode == -signal.SIGKILL else "nothing"
            wait_until(lambda: all(spared in str(left.info["cmdline"]) for left in started_by(mark)), seconds=30)
        finally:
            for left in started_by(mark):
                left.kill()


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    addictsim.generate(folder / "log.csv", users=40, videos=100, titles="english", new_share=1, video_spread=0.2)
    sizes = shlex.split(
        "--fast-epochs 2 --fast-text-model none --test-views 60 --free-views 10 "
        "--llm-views 100 --sessions 25 --samples 1"
    )
    with command("run", folder / "log.csv", "--out", folder / "run", *SMALL, *sizes) as process:
        output = process.communicate()[0]
    assert process.returncode == 0 and "synthetic" in output and "Warning" not in output, output
    return addictsim.Run(folder / "run")


def test_one_command_writes_every_result(whole_run):
    scores = json.loads((whole_run.path / "evaluation.json").read_text())["simulators"]
    assert {"median", "boosted", "fast", "llm-base", "llm-m2a"} <= scores.keys()
    assert [step.phase for step in whole_run.trainings["llm-m2a"].steps] == ["pooled"] * 6 + ["personal"] * 6
    policies = json.loads((whole_run.path / "whatif.json").read_text())["simulators"]["llm-m2a"]["policies"]
    assert all(policies[name]["minutes_per_session"]["mean"] > 0 for name in ("nfm", "cpfair", "pmmf"))
    assert "llm-m2a" in whole_run.report.read_text()
    kinds = {file.suffix for file in whole_run.path.rglob("*.*") if file.is_file() and "tensorboard" not in file.parts}
    assert kinds <= {".json", ".parquet", ".safetensors", ".html", ""}


def test_training_survives_ctrl_c_and_a_killed_driver(whole_run, tmp_path):
    folder = shutil.copytree(whole_run.path, tmp_path / "run")
    (folder / WEIGHTS).unlink()

    def step():
        return max((int(file.read_text() or 0) for file in folder.glob(".scratch/*/*/progress")), default=0)

    with command("train", folder, *SMALL) as process:
        wait_until(lambda: step() >= 2, process)
        assert_on_loopback(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        output = process.communicate()[0]
        assert process.returncode == 130 and "Traceback" not in output, output
    reached = step()
    with command("train", folder, *SMALL) as process:
        wait_until(lambda: step() > reached, process)
        process.kill()
        process.wait()
    with command("train", folder, *SMALL) as process:
        assert process.wait() == 0
    assert (folder / WEIGHTS).read_bytes() == (whole_run.path / WEIGHTS).read_bytes()
    # The fitted start may well be the weights that validation chose, so the way there has to be the same too.
    resumed, whole = (run.trainings["llm-m2a"].steps for run in (addictsim.Run(folder), whole_run))
    assert [step.validation_crps for step in resumed] == [step.validation_crps for step in whole]
