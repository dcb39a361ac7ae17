"""Play sessions forward on a simulator's own answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from addictsim.addiction import Showing
from addictsim.addiction.utility import to_seconds
from addictsim.basics import Array, Rows
from addictsim.simulators.features import Features
from addictsim.simulators.features.memory import new_state, recall, remember
from addictsim.simulators.interface import Context, Prediction, Simulator


@dataclass(frozen=True)
class Step(Rows):
    """One view of each of the sessions in `rows`."""

    rows: Array
    context: Context
    forecast: Prediction
    bin: Array
    consumption: Array
    left: Array


class Sessions:
    """Sessions in progress.

    A session's random draws depend only on its stream and on how far it has come. So its batch mates do not matter,
    and two policies that are given the same streams share their luck.

    One uniform draw, `resolve`, decides when the user leaves: as soon as the chance of having left passes it. A small
    change to the feed then moves the session's end a little, where a draw for each view would move it rarely but far.
    """

    def __init__(
        self, basis: Features, simulator: Simulator, stream: Array, member: Array, resolve: Array | None = None
    ) -> None:
        self._basis, self._stream, self._follower = basis, stream, simulator.follow(member)
        self._resolve = uniform(streams(stream, 0, 1)) if resolve is None else resolve.copy()
        self._state = new_state(len(stream))
        self._position, self._bin = np.zeros(len(stream), np.int32), np.zeros(len(stream), np.int64)

    def preview(self, rows: Array, showing: Showing) -> Context:
        """What a simulator would know if these sessions were shown these videos next. Rows may repeat."""
        basis = self._basis
        features = basis.features(showing, basis.habits.describe(showing), self._position[rows])
        recall(self._state, rows, showing.category, features, basis.memory_rules)
        return Context(showing, features, self._position[rows], self._bin[rows])

    def restart(self, rows: Array, stream: Array) -> None:
        """Open new sessions in these places. Not for an LLM, whose follower keeps each transcript."""
        self._state[rows], self._position[rows], self._bin[rows], self._stream[rows] = 0, 0, 0, stream
        self._resolve[rows] = uniform(streams(self._stream[rows], 0, 1))

    def step(self, rows: Array, showing: Showing) -> Step:
        """Show one video to each of these sessions, which are in rising order. The others have ended."""
        basis, context = self._basis, self.preview(rows, showing)
        position = context.position
        forecast = self._follower(rows, context)
        watch_draw = uniform(streams(self._stream[rows], position, 0))
        drawn = forecast.invert(basis.bins, watch_draw[:, None], showing.duration_seconds)
        bins, consumption = (values[:, 0] for values in drawn)
        remember(self._state, rows, showing.category, context.features, consumption, basis.memory_rules)
        self._position[rows], self._bin[rows] = position + 1, bins
        chance = forecast.leaving(bins, consumption)
        left = self._resolve[rows] < chance
        self._resolve[rows] = (self._resolve[rows] - chance) / np.maximum(1 - chance, 1e-12)
        # Where leaving is ignored the session goes on, with a new draw.
        self._resolve[rows[left]] = uniform(streams(self._stream[rows[left]], position[left] + 1, 1))
        return Step(rows, context, forecast, bins, consumption, left)


@dataclass(frozen=True)
class Feeds:
    """What each session would be shown, end to end in one flat `Showing`."""

    showing: Showing
    starts: Array
    lengths: Array
    """At least 1. Feeds may overlap, so that many sessions can play one feed without copies."""


@dataclass(frozen=True)
class Played:
    """The views that were watched, in session order."""

    source: Array
    """Each view's row in `Feeds.showing`."""
    consumption: Array
    views: Array
    """Per session."""
    left: Array
    """Per session: whether the user left, which is false where the feed ran out first."""
    features: Array
    """Per view, the feature columns that `play` was asked to keep."""

    @property
    def minutes(self) -> Array:
        """Per session."""
        return np.add.reduceat(to_seconds(self.consumption), np.cumsum(self.views) - self.views) / 60


type Picker = Callable[[Sessions, Array, int, Step | None], Array | int]
"""Takes the sessions, those that go on, their position and the step before. Returns the place in each feed to show."""


def steps(sessions: Sessions, feeds: Feeds, leaving: bool, pick: Picker | None = None) -> Iterator[Step]:
    """Advance all sessions together until each has left or, without `leaving`, has seen its whole feed."""
    rows, position, step = np.arange(len(feeds.starts)), 0, None
    while len(rows):
        place = pick(sessions, rows, position, step) if pick else position
        step = sessions.step(rows, feeds.showing[feeds.starts[rows] + place])
        yield step
        position += 1
        rows = rows[(feeds.lengths[rows] > position) & ~(step.left & leaving)]


def in_session_order(taken: Iterable[Step]) -> Step:
    """All the steps as one, a session after another."""
    joined = Step.join(list(taken))
    return joined[np.argsort(joined.rows, kind="stable")]


def play(
    basis: Features,
    simulator: Simulator,
    feeds: Feeds,
    stream: Array,
    member: Array,
    leaving: bool = True,
    keep: Sequence[int] = (),
    resolve: Array | None = None,
    pick: Picker | None = None,
) -> Played:
    """Play each feed to its end or until the user leaves, keeping the feature columns in `keep`.

    Videos are shown in order, unless `pick` chooses them.
    """
    views, left, taken = np.zeros(len(stream), np.int64), np.zeros(len(stream), bool), []
    places: list[Array | int] = []

    def recorded(sessions: Sessions, rows: Array, position: int, before: Step | None) -> Array | int:
        places.append(pick(sessions, rows, position, before) if pick else position)
        return places[-1]

    for step in steps(Sessions(basis, simulator, stream, member, resolve), feeds, leaving, recorded):
        views[step.rows] += 1
        left[step.rows] = step.left & leaving
        taken.append((step.rows, step.consumption, step.context.features[:, list(keep)]))
    first, consumption = np.cumsum(views) - views, np.empty(views.sum())
    features, source = np.empty((len(consumption), len(keep)), np.float32), np.empty(len(consumption), np.int64)
    for position, (rows, values, kept) in enumerate(taken):
        consumption[first[rows] + position], features[first[rows] + position] = values, kept
        source[first[rows] + position] = feeds.starts[rows] + places[position]
    return Played(source, consumption, views, left, features)


def streams(*keys: Array | int) -> Array:
    """Mix non-negative integers, or arrays of them, into 64 random bits each (SplitMix64)."""
    bits = np.zeros(1, np.uint64)
    for key in keys:
        bits = bits + np.asarray(key).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        bits ^= bits >> np.uint64(31)
    return bits


def uniform(bits: Array) -> Array:
    """Random bits as numbers from 0 to 1."""
    return (bits >> np.uint64(11)) / 2.0**53
