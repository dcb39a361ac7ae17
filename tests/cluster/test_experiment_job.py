"""An experiment as a job gives what it gives here."""

import json

import numpy as np
import polars as pl

import addictsim


def test_an_experiment_runs_on_a_cluster(two_nodes, own_run, tmp_path, assert_alike):
    arms, start = tmp_path / "arms.csv", str(own_run.audit.whole_days.last)
    pl.DataFrame({"user_id": range(80), "arm": np.tile(["control", "new"], 40)}).write_csv(arms)
    job = addictsim.submit("experiment", own_run, arms, start=start, engine="ray", address=two_nodes.dashboard)
    assert job.status == "succeeded"
    on_ray = json.loads((own_run.path / "experiment.json").read_text())
    here = addictsim.experiment(own_run, pl.read_csv(arms), start=start, control="control", quiet=True).experiment
    assert_alike(on_ray, here.model_dump(mode="json"))
