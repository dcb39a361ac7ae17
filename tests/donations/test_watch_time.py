"""Watch time from gaps, in worlds that the generator does not make."""

from collections import Counter

import numpy as np
import pytest

from addictsim.logs.sources.exports.histories import History
from addictsim.logs.sources.exports.watch_time import infer, stretches

WATCH = {
    "lognormal": lambda rng, n: rng.lognormal(0, 1.0, n),
    "exponential": lambda rng, n: 0.1 + rng.exponential(1.4, n),
    "pareto": lambda rng, n: 0.1 + 3 * rng.pareto(3, n),
    "skipped or finished": lambda rng, n: np.where(rng.random(n) < 0.5, 0.15, rng.lognormal(1, 0.5, n)),
}
PAUSES = {
    "none": lambda rng, n: np.zeros(n),
    "even": lambda rng, n: rng.uniform(180, 3000, n),
    "mostly short": lambda rng, n: np.exp(rng.uniform(np.log(180), np.log(3000), n)),
}


def history(starts, advertisements=()):
    seconds = np.concatenate([advertisements, starts])
    order = np.argsort(seconds, kind="stable")
    return History("A", (1.7e9 + seconds[order]).astype(np.uint32), order >= len(advertisements), Counter())


def starts_of(rng, watch, pause):
    ends_session = rng.random(len(watch)) < 1 / 25
    gaps = watch + pause * (rng.random(len(watch)) < 0.02) + ends_session * rng.exponential(30_000, len(watch))
    return np.cumsum(gaps) - gaps


@pytest.mark.parametrize("pauses", PAUSES)
@pytest.mark.parametrize("shape", WATCH)
def test_each_participants_time_is_within_a_tenth(shape, pauses):
    rng = np.random.default_rng(7)
    watches = [rng.uniform(5, 30) * WATCH[shape](rng, rng.integers(800, 6000)) for _ in range(40)]
    histories = [history(starts_of(rng, watch, PAUSES[pauses](rng, len(watch)))) for watch in watches]
    found = np.array([watching.views()[1].sum() for watching in infer(histories)])
    errors = found / [watch.sum() for watch in watches] - 1
    assert abs(errors.mean()) < 0.06 and np.quantile(np.abs(errors), 0.8) < 0.1


def test_the_cut_follows_the_participant_and_not_the_study():
    rng = np.random.default_rng(1)
    watches = [median * WATCH["lognormal"](rng, 20_000) for median in (5, 60)]
    quick, slow = infer([history(starts_of(rng, own, PAUSES["even"](rng, len(own)))) for own in watches])
    assert quick.cut_seconds < 300 < 700 < slow.cut_seconds
    assert [own.views()[1].mean() for own in (quick, slow)] == pytest.approx([w.mean() for w in watches], rel=0.05)


@pytest.mark.parametrize("advertisement", ["follows the view", "takes no time", "comes before the view ends"])
def test_time_in_advertisements_is_left_out_however_they_are_logged(advertisement):
    rng = np.random.default_rng(2)
    watch = 2 + 15 * WATCH["lognormal"](rng, 20_000)
    has = rng.random(len(watch)) < 0.3
    starts = starts_of(rng, watch + has * 20 * (advertisement != "takes no time"), 0)
    shown = starts + (watch if advertisement == "follows the view" else 1)
    (watching,) = infer([history(starts, shown[has])])
    assert watching.views()[1].sum() == pytest.approx(watch.sum(), rel=0.03)


def test_censored_views_count_as_the_mean_and_other_cuts_give_their_own_totals():
    starts = np.array([0, 10, 30, 400, 430, 10_000, 10_020.0])
    (watching,) = infer([history(starts)], 100)
    _, watch, censored = watching.views()
    assert watch.tolist() == [10, 20, 20, 30, 20, 20, 20]
    assert censored.tolist() == [False, False, True, False, True, False, True]
    assert infer([history(starts)], 600)[0].views()[1].sum() == pytest.approx(7 * watching.mean_seconds(600))


def test_a_single_view_has_a_length():
    assert 0 < infer([history(np.zeros(1))])[0].views()[1][0] <= 60


def test_stretches_keep_each_views_quarter_hour():
    rng = np.random.default_rng(3)
    start, watch, censored = infer([history(starts_of(rng, rng.exponential(40, 3000), 600))])[0].views()
    rows, first = stretches(start, watch, censored), start[0] // 900
    assert len(rows) < len(start) / 5
    assert np.bincount(rows["start"] // 900 - first, rows["watch_seconds"]) == pytest.approx(
        np.bincount(start // 900 - first, watch)
    )
