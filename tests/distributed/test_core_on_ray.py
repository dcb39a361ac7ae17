"""The core job on real Ray."""

import numpy as np
import polars as pl
import pytest

from addictsim.addiction.core import fit_core
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError
from addictsim.distributed.cluster import connected
from addictsim.distributed.core import fit_core_on_ray


@pytest.fixture(scope="module", autouse=True)
def embedded():
    with connected(None):
        yield


@pytest.fixture(scope="module")
def log():
    """Most views tie in time with one in another task's stretch, so their order must survive the shuffle."""
    rng, rows = np.random.default_rng(0), 210_000
    times = (rng.integers(8, size=rows) * 9_000_000).astype("datetime64[ms]")
    measures = {name: rng.uniform(0.01, 1, rows) for name in ("watch_seconds", "duration_seconds", "click_score")}
    return pl.DataFrame({"user_id": rng.integers(2000, size=rows) << 40, "timestamp": times, **measures})


@pytest.mark.parametrize(("suffix", "rows", "tasks"), [("parquet", None, 3), ("csv", None, 2), ("parquet", 2, 3)])
def test_ray_gives_the_bits_of_one_process(log, tmp_path, suffix, rows, tasks):
    path, utility = tmp_path / f"log.{suffix}", UtilityConfig(sigma=0.4)
    getattr(log[:rows], f"write_{suffix}")(path)
    on_ray, local = fit_core_on_ray(path, utility=utility, tasks=tasks), fit_core(path, utility=utility)
    assert on_ray.users.equals(local.users)
    np.testing.assert_array_equal(on_ray.pooled.coefficients, local.pooled.coefficients)
    np.testing.assert_array_equal(on_ray.pooled.covariance, local.pooled.covariance)


def test_a_workers_refusal_reaches_the_caller(log, tmp_path):
    pl.concat([log.head(99), log.tail(1).with_columns(watch_seconds=-1.0)]).write_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match="watch_seconds"):
        fit_core_on_ray(tmp_path / "log.parquet", tasks=2)
