import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addictsim.logs.sessions import Split
from addictsim.simulators.features.bins import Bins
from addictsim.simulators.rollout import Feeds, Sessions, in_session_order, play, steps, streams


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0, 1), st.integers(1, 500))
def test_a_value_drawn_from_a_bin_lies_in_it(seed, zeros, views):
    rng = np.random.default_rng(seed)
    duration = rng.uniform(2, 300, views)
    consumption = np.log10(1 + rng.exponential(20, views).round()) * (rng.random(views) > zeros)
    bins = Bins.fit(consumption, duration)
    assigned = bins.assign(consumption, duration)
    chosen, drawn = bins.invert(np.eye(len(bins))[assigned], rng.random((views, 1)), duration)
    assert (chosen[:, 0] == assigned).all() and (drawn >= 0).all() and (drawn <= consumption.max()).all()
    assert (bins.assign(drawn[:, 0] - 1e-12, duration) <= assigned).all()


def test_a_rows_features_hold_neither_its_own_watch_time_nor_a_later_one_in_its_session(fast_run):
    basis, views = fast_run.basis(), fast_run.views
    before = basis.logged(views)
    row = np.flatnonzero((before.split == Split.TEST) & (before.context.position == 3))[0]
    changed = views["consumption"].to_numpy().copy()
    changed[row] += 1
    after = basis.logged(views.with_columns(consumption=changed))
    moved = np.flatnonzero((after.context.features != before.context.features).any(1))
    assert moved.tolist() == list(range(row + 1, row - 3 + views["session_length"][int(row)]))


def test_simulated_views_get_the_features_that_logged_ones_would(fast_run):
    basis, views = fast_run.basis(), fast_run.views
    rows = np.flatnonzero(views["split"] == Split.TEST)
    context = basis.logged(views).context[rows]
    starts = np.flatnonzero(context.position == 0)
    sessions = Sessions(basis, fast_run.fast(), streams(0, starts), starts % 2)
    feeds = Feeds(context.showing, starts, np.diff(starts, append=len(rows)))
    played = in_session_order(steps(sessions, feeds, leaving=False))
    consumption = views["consumption"].to_numpy().copy()
    consumption[rows] = played.consumption
    replayed = basis.logged(views.with_columns(consumption=consumption)).context[rows]
    assert played.context.features == pytest.approx(replayed.features, abs=1e-5)


def test_a_session_does_not_depend_on_its_batch_mates(fast_run):
    basis, index = fast_run.basis(), np.arange(50)
    showing = basis.catalog.show(index.repeat(40), np.tile(np.arange(-1, 39), 50))

    def minutes(rows):
        feeds = Feeds(showing, 40 * rows, np.full(len(rows), 40))
        return play(basis, fast_run.fast(), feeds, streams(1, rows), rows % 2).minutes

    assert minutes(index[7:9]) == pytest.approx(minutes(index)[7:9], rel=1e-4)
