"""The checks and the training of a job, with this process as its driver."""

import os
from pathlib import Path

import pytest
import ray
import torch
from safetensors.torch import load_file

import addictsim
from addictsim.basics import no_progress
from addictsim.distributed.cluster import connected, node_resources, require
from addictsim.distributed.local import local_cluster
from addictsim.distributed.trainers import train_on_ray
from addictsim.pipeline.job import Job, absolute_only, perform, preflight
from addictsim.training.config import Resources
from addictsim.training.loop import Trainer, run_training


def job(verb, *paths, recipe="cpu", **settings):
    return Job.of(verb, paths, settings | {"quiet": True}, recipe, False, absolute_only)


@pytest.fixture
def driver(two_nodes):
    with connected(two_nodes.address):
        yield


@pytest.fixture
def own_disk(tmp_path):
    """A folder at a path that no other process has, as a disk that only the driver's node mounts."""
    if not Path("/proc/self/fd").is_dir():
        pytest.skip("needs /proc")
    (tmp_path / "disk").mkdir()
    opened = os.open(tmp_path / "disk", os.O_RDONLY)
    os.dup2(opened, 987, inheritable=False)
    yield Path("/proc/self/fd/987")
    os.close(987)
    os.close(opened)


def test_what_a_worker_cannot_see_or_hold_is_refused(driver, own_disk, tmp_path, tiny_model):
    log, out, model = tmp_path / "log.csv", tmp_path / "run", Path(tiny_model())
    for folder in (tmp_path, own_disk):
        (folder / "log.csv").write_text("user_id\n1\n")
    (own_disk / "model").symlink_to(model)
    assert preflight(job("run", log, out, model=model))
    refusals = {
        "On the node .* No file was found": job("audit", own_disk / "log.csv", out),
        "On the node .* at /proc.*log.csv": job("audit", log, out, videos=own_disk / "log.csv"),
        "On the node .* not the folder that the driver sees": job("audit", log, own_disk / "run"),
        "On the node .* no model at": job("run", log, out, model=own_disk / "model"),
        "no model at /shared/models/Qwen": job("run", log, out, recipe="a800x4"),
        "Training needs 4.5 CPU": job("run", log, out, model=model, workers=9),
        "is not an AddictSim run": job("audit", log, tmp_path),
        "holds no finished audit": job("train", out),
    }
    for named, refused in refusals.items():
        with pytest.raises(addictsim.InputError, match=named):
            preflight(refused)
    with pytest.raises(addictsim.InputError, match=r"1048576\.0 GiB on one node"):
        require([{"memory": 1 << 50}], "This")
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "disk"}
    assert {path.name for path in own_disk.iterdir()} == {"log.csv", "model"}


def test_a_checkpoint_travels_to_the_trainers_and_back(driver, make_setup, tmp_path):
    setup, batches = make_setup()
    for name in ("whole", "resumed"):
        (tmp_path / name).mkdir()
    run_training(Trainer(setup, Resources()), batches, tmp_path / "whole")
    run_training(Trainer(setup, Resources()), batches[:2], tmp_path / "resumed")
    # Without the first batches, only the checkpoint can lead to the same weights.
    train_on_ray(setup, batches[2:], Resources(), None, tmp_path / "resumed", no_progress)
    for file in ("checkpoint.safetensors", "adapter/adapter_model.safetensors"):
        resumed, whole = (load_file(tmp_path / name / file) for name in ("resumed", "whole"))
        torch.testing.assert_close(resumed, whole, atol=1e-4, rtol=1e-3)


def test_a_gpu_group_at_zero_is_scaled_up_and_runs_the_llm(own_run, brief):
    addictsim.train(own_run, engine="local", quiet=True, **brief)
    # The GPU exists only in Ray's books.
    with local_cluster(gpus=1, autoscale=True, object_store_mib=100) as cluster, connected(cluster.address):
        assert len(node_resources()) == 1
        with pytest.raises(addictsim.InputError, match="let the autoscaler add more"):
            require([{"GPU": 1}] * 2, "Training")
        evaluation = job("evaluate", own_run, recipe="gpu", test_views=100, free_views=20)
        if not torch.cuda.is_available():
            with pytest.raises(addictsim.InputError, match="Ray counts 1 GPU and torch can use 0"):
                preflight(evaluation)
        perform(evaluation, with_gpu=True)
        assert ray.cluster_resources()["GPU"] == 1
    assert "llm-m2a" in own_run.evaluation.simulators
