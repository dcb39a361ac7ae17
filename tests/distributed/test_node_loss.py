"""A streamed audit on a real cluster of three nodes, one of which dies."""

import json
import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import addictsim
from addictsim.distributed.local import local_cluster

SETTINGS = {"sample_views": 20_000, "partitions": 12, "quiet": True}


def test_losing_a_worker_node_in_mid_audit_changes_nothing(tmp_path, assert_alike):
    log = addictsim.generate(users=1500, videos=2000, shuffled=True, seed=2).log
    (folder := tmp_path / "log").mkdir()
    for number, part in enumerate(log.iter_slices(50_000)):
        part.write_parquet(folder / f"part-{number}.parquet")
    expected, out = addictsim.audit(folder, tmp_path / "here", **SETTINGS), tmp_path / "there"
    finished, killed = threading.Event(), []

    with local_cluster(nodes=3, cpus=1, head_cpus=0, object_store_mib=200) as cluster:

        def kill_once_both_are_busy():
            while not killed and not finished.wait(0.02):
                if 4 <= len(list(out.glob(".*/*/profiles-*"))) < SETTINGS["partitions"]:
                    killed.append(cluster.kill_worker())

        threading.Thread(target=kill_once_both_are_busy).start()
        try:
            found = addictsim.audit(folder, out, address=cluster.address, **SETTINGS)
        finally:
            finished.set()
        # A worker's complaint reaches the user as it is.
        log.with_columns(user_id=pl.lit("1.23E+18")).write_parquet(folder / "part-9.parquet")
        with pytest.raises(addictsim.InputError, match=r"^user_id holds ids that were rounded"):
            addictsim.audit(folder, out, address=cluster.address, **SETTINGS)

    assert killed
    assert_alike(*(json.loads(run.audit.model_dump_json()) for run in (found, expected)))
    assert_frame_equal(found.users, expected.users, rel_tol=1e-9, abs_tol=1e-11)
    assert_frame_equal(found.views, expected.views, check_exact=True)
