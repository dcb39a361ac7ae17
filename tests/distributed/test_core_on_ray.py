"""The first pass on real Ray Data."""

import numpy as np
import polars as pl
import pytest
import ray

import addictsim
from addictsim.addiction.core import fit_core
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError
from addictsim.distributed.cluster import connected
from addictsim.distributed.core import fit_core_on_ray
from addictsim.logs import partitions
from addictsim.logs.read import formats


@pytest.fixture(scope="module", autouse=True)
def embedded():
    with connected(None):
        yield


@pytest.fixture(scope="module")
def log():
    """Most views tie in time with one in another task's stretch, so their order must survive the shuffle."""
    rng, rows = np.random.default_rng(0), 60_000
    times = (1_700_000_000_000 + rng.integers(8, size=rows) * 9_000_000).astype("datetime64[ms]")
    measures = {name: rng.uniform(3, 30, rows) for name in ("watch_seconds", "duration_seconds")}
    users = rng.integers(2000, size=rows) << 40
    return pl.DataFrame({"user_id": users, "timestamp": times, **measures, "click_score": rng.random(rows)})


@pytest.mark.parametrize(("suffix", "rows", "tasks"), [("parquet", None, 3), ("csv", None, 2), ("parquet", 2, 3)])
def test_ray_gives_the_bits_of_one_process(log, tmp_path, monkeypatch, suffix, rows, tasks):
    monkeypatch.setattr(formats, "CHUNK_ROWS", 20_000)
    monkeypatch.setattr(partitions, "partition_rows", lambda rows: 20_000)
    path, utility = tmp_path / f"log.{suffix}", UtilityConfig(sigma=0.4)
    getattr(log[:rows], f"write_{suffix}")(path)
    on_ray, local = fit_core_on_ray(path, utility=utility, tasks=tasks), fit_core(path, utility=utility)
    assert on_ray.users.equals(local.users)
    np.testing.assert_array_equal(on_ray.pooled.coefficients, local.pooled.coefficients)
    np.testing.assert_array_equal(on_ray.pooled.covariance, local.pooled.covariance)


def test_files_that_differ_in_types_and_columns_go_through_the_shuffle(tmp_path, monkeypatch, assert_alike):
    monkeypatch.setattr(partitions, "partition_rows", lambda rows: 2_000)
    first, second, third = addictsim.generate(users=90, shuffled=True).log.head(9000).iter_slices(3000)
    (folder := tmp_path / "log").mkdir()
    first.write_parquet(folder / "a.parquet")
    second.drop("category").write_csv(folder / "b.csv")
    third.write_ndjson(folder / "c.jsonl")
    here, there = (
        addictsim.audit(folder, tmp_path / engine, engine=engine, partitions=3, quiet=True)
        for engine in ("local", "ray")
    )
    assert there.audit == here.audit and there.views.equals(here.views)


@pytest.mark.parametrize("engine", ["auto", "ray"])
def test_a_ray_dataset_is_a_log(tmp_path, engine):
    rows = addictsim.generate(users=90, views_per_timestamp=3).log
    dataset = ray.data.from_arrow([part.to_arrow() for part in rows.iter_slices(3000)])
    dataset = dataset.map_batches(lambda frame: frame, batch_format="pandas")
    found = addictsim.audit(dataset, tmp_path / "found", engine=engine, quiet=True)
    expected = addictsim.audit(rows, tmp_path / "expected", quiet=True)
    assert found.views.equals(expected.views) and found.audit.pooled == expected.audit.pooled


def test_a_readers_refusal_reaches_the_caller_as_it_is(log, tmp_path, capfd):
    (tmp_path / "log.csv").write_text(log.write_csv()[:-60])
    with pytest.raises(InputError, match=r"^log\.csv ends in the middle of a row"):
        fit_core_on_ray(tmp_path / "log.csv", tasks=2)
    assert "Traceback" not in "".join(capfd.readouterr())
