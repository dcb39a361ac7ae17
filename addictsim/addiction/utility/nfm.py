"""The click score of Eq. 5: a neural factorisation machine (He and Chua, 2017), cross-fitted.

The model is tiny and its rows are sparse, so one compiled Adagrad step a row is far quicker than a tensor library's
batches, and gives the same weights on any number of threads.
"""

from dataclasses import dataclass, replace

import numba
import numpy as np
import polars as pl
from scipy.special import expit

from addictsim.addiction import DURATION_BANDS, UNKNOWN, Catalog, Showing
from addictsim.addiction.carryover.feed import keys_by_code
from addictsim.addiction.utility import UtilityConfig, with_utility_terms
from addictsim.basics import Array, in_threads
from addictsim.logs import Log
from addictsim.logs.keys import keys_of, places, shuffled_within_users
from addictsim.logs.sessions import positions
from addictsim.stats.intervals import Interval

FOLDS = 4
FACTORS = 8
HIDDEN = 8
MAX_EPOCHS, PATIENCE = 20, 3
_SURE_ROWS = 50_000
"""With this many rows set aside, one epoch that does not help is no accident."""
MAX_ROWS = 2_000_000
"""Each fold's model trains on at most this many rows, and scores all of its own."""
LEARNING_RATE = 0.1
FACTOR_PENALTY = 0.02
FIRST_SQUARES = 0.1


@dataclass(frozen=True)
class ClickModel:
    """One NFM per fold. Their mean scores rows that none of them saw."""

    sizes: Array
    """The number of levels of each field, with one more for unknown."""
    tables: Array
    """Fold × level × (factors, linear weight)."""
    layers: Array
    """Fold × hidden unit × (input weights, bias, output weight)."""

    def score(self, showing: Showing) -> Array:
        """The chance of a click."""
        levels = field_levels(showing, self.sizes)
        folds = zip(self.tables, self.layers, strict=True)
        return np.mean([expit(run_pass(levels, table, layer)) for table, layer in folds], axis=0)

    def score_new_users(self, showing: Showing, click: Array, user_keys: Array) -> Array:
        """Whole users' views, in order of user, where the model was fitted to other users.

        One fold's model scores each user. It learns their own factors on the way, in one pass over their views in
        random order, and scores each view before it sees the label.
        """
        order = shuffled_within_users(showing.user, user_keys)
        levels = field_levels(showing, np.append(len(user_keys), self.sizes[1:]))
        scores, fold = np.empty(len(click)), ((user_keys >> np.uint64(16)) % np.uint64(FOLDS))[showing.user]
        for own, (table, layer) in enumerate(zip(self.tables, self.layers, strict=True)):
            rows, blank = order[fold == own], np.zeros((len(user_keys), FACTORS + 1), np.float32)
            training = click[rows].astype(np.float32), np.full_like(blank, FIRST_SQUARES), layer.copy()
            widened = np.vstack([blank, table[self.sizes[0] :]])
            scores[rows] = expit(run_pass(levels[rows], widened, layer.copy(), training, True))
        return scores


def fit_click_model(catalog: Catalog, showing: Showing, click: Array, seed: int) -> tuple[ClickModel, Array]:
    """Minimise the cross-entropy (Eq. 6). Also returns each row's score from the model that never saw its label."""
    sizes = _sizes(catalog)
    levels, click = field_levels(showing, sizes), click.astype(np.float32)
    order = np.random.default_rng([seed, 0]).permutation(len(click))
    scores = np.empty(len(click))

    def fit_fold(fold: int) -> tuple[Array, Array]:
        own, others = order[fold::FOLDS], np.delete(order, np.s_[fold::FOLDS])[:MAX_ROWS]
        table, layer = _fit(levels[others], click[others], sizes.sum(), np.random.default_rng([seed, 1 + fold]))
        scores[own] = expit(run_pass(levels[own], table, layer))
        return table, layer

    tables, layers = zip(*in_threads(fit_fold, range(FOLDS)), strict=True)
    return ClickModel(sizes, np.stack(tables), np.stack(layers)), scores


def auc(click: Array, score: Array, user: Array) -> Interval | None:
    """The area under the ROC curve, with DeLong's interval clustered by user. None without both kinds of label."""
    click = click.astype(bool)
    clicked, skipped = np.sort(score[click]), np.sort(score[~click])
    if not len(clicked) or not len(skipped) or user.min() == user.max():
        return None
    rank = np.argsort(score)
    score, click, user = score[rank], click[rank], user[rank]

    def share_below(others: Array, values: Array) -> Array:
        return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * len(others))

    wins, losses = share_below(skipped, score[click]), 1 - share_below(clicked, score[~click])
    area = wins.mean()
    influence = np.empty(len(score))
    influence[click], influence[~click] = (wins - area) / len(wins), (losses - area) / len(losses)
    return Interval.clustered(area, np.bincount(user, influence)[np.bincount(user) > 0])


def _sizes(catalog: Catalog) -> Array:
    counts = [len(catalog.users), len(catalog.videos), len(catalog.categories), len(catalog.surfaces)]
    return np.array([*counts, DURATION_BANDS, 0]) + 1


def field_levels(showing: Showing, sizes: Array) -> Array:
    """Each view's rows in the table. The last field has one level, whose linear weight is the intercept."""
    fields = [showing.user, showing.video, showing.category, showing.surface, showing.duration_band, np.zeros(1, int)]
    levels = np.empty((len(showing), len(fields)), np.int32)
    for column, (codes, size, end) in enumerate(zip(fields, sizes.tolist(), sizes.cumsum().tolist(), strict=True)):
        levels[:, column] = np.where(codes == UNKNOWN, end - 1, codes + (end - size))
    return levels


def _fit(levels: Array, click: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Train until a tenth of the rows, set aside, stops improving."""
    table = np.zeros((size, FACTORS + 1), np.float32)
    aside = len(click) // 10
    seen = np.flatnonzero(np.bincount(levels[aside:].ravel()))
    table[seen, :FACTORS] = rng.normal(0, 0.05, (len(seen), FACTORS))
    table[-1, FACTORS] = np.log((click.sum() + 1) / (len(click) - click.sum() + 1))
    layer = rng.normal(0, 0.3, (HIDDEN, FACTORS + 2)).astype(np.float32)
    layer[:, FACTORS] = 0
    squares = np.full_like(table, FIRST_SQUARES), np.full_like(layer, 1.0)
    best_loss, best = np.inf, (table.copy(), layer.copy())
    stalled = 0
    for _ in range(MAX_EPOCHS if aside else 0):
        run_pass(levels[aside:], table, layer, (click[aside:], *squares))
        logits = run_pass(levels[:aside], table, layer)
        loss = np.mean(np.logaddexp(0, logits) - click[:aside] * logits)
        stalled = 0 if loss < best_loss - 1e-4 else stalled + 1
        if loss < best_loss:
            best_loss, best = loss, (table.copy(), layer.copy())
        if stalled == (1 if aside >= _SURE_ROWS else PATIENCE):
            break
    return best


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def run_pass(
    levels: Array,
    table: Array,
    layer: Array,
    training: tuple[Array, Array, Array] | None = None,
    users_only: bool = False,
) -> Array:
    """Each row's logit. Given labels and Adagrad's sums of squares, also take a step after each row."""
    logits, fields, real, width = np.empty(len(levels)), levels.shape[1], table.dtype.type, FACTORS + 1
    total, pooled, back = np.zeros((3, width), table.dtype)
    hidden, rows = np.zeros(HIDDEN, table.dtype), np.zeros((fields, width), table.dtype)
    row_gradients, row_squares, layer_gradients = np.zeros_like(rows), np.zeros_like(rows), np.zeros_like(layer)
    flat_rows = rows.reshape(-1), row_squares.reshape(-1), row_gradients.reshape(-1)
    if training is not None:
        click, table_squares, layer_squares = training
        flat_layer = layer.reshape(-1), layer_squares.reshape(-1), layer_gradients.reshape(-1)
    for i in range(len(levels)):
        for f in range(width):
            total[f] = pooled[f] = 0
        for field in range(fields):
            level = np.uint64(levels[i, field])
            for f in range(width):
                rows[field, f] = weight = table[level, f]
                pooled[f] += total[f] * weight
                total[f] += weight
        # The pooled products also reach the output directly, as in a plain factorisation machine. Through the hidden
        # layer alone, their gradient is too faint to get started.
        logit, pooled[FACTORS] = total[FACTORS], 1
        for f in range(FACTORS):
            logit += pooled[f]
        for h in range(HIDDEN):
            unit = real(0)
            for f in range(width):
                unit += layer[h, f] * pooled[f]
            hidden[h] = max(unit, real(0))
            logit += layer[h, width] * hidden[h]
        logits[i] = logit
        if training is not None:
            error, trained = real(1 / (1 + np.exp(-logit)) - click[i]), 1 if users_only else fields
            for f in range(FACTORS):
                back[f] = error
            for h in range(HIDDEN):
                signal = error * layer[h, width] * real(hidden[h] > 0)
                for f in range(FACTORS):
                    back[f] += signal * layer[h, f]
                if not users_only:
                    for f in range(width):
                        layer_gradients[h, f] = signal * pooled[f]
                    layer_gradients[h, width] = error * hidden[h]
            if not users_only:
                _adagrad(flat_layer, layer.size)
            # The row's levels are stepped side by side, so that the roots are taken in vector instructions.
            for field in range(trained):
                level, row_gradients[field, FACTORS] = np.uint64(levels[i, field]), error
                for f in range(FACTORS):
                    row_gradients[field, f] = (
                        back[f] * (total[f] - rows[field, f]) + real(FACTOR_PENALTY) * rows[field, f]
                    )
                for f in range(width):
                    row_squares[field, f] = table_squares[level, f]
            _adagrad(flat_rows, trained * width)
            for field in range(trained):
                level = np.uint64(levels[i, field])
                for f in range(width):
                    table[level, f], table_squares[level, f] = rows[field, f], row_squares[field, f]
    return logits


@numba.njit(inline="always")
def _adagrad(flat: tuple[Array, Array, Array], count: int) -> None:
    weights, squares, gradients = flat
    for k in range(count):
        squares[k] += gradients[k] * gradients[k]
        weights[k] -= weights.dtype.type(LEARNING_RATE) * gradients[k] / np.sqrt(squares[k])


def with_scores(log: Log, scores: Array | None, config: UtilityConfig) -> Log:
    """Without scores the log has its own, which `own_score` marks."""
    views = log.views if scores is None else log.views.with_columns(click_score=scores)
    return replace(log, views=with_utility_terms(views.with_columns(own_score=scores is None), config))


def click_auc(views: pl.DataFrame) -> Interval | None:
    """The NFM's."""
    return (
        None if views["own_score"][0] else auc(*(views[name].to_numpy() for name in ("click", "click_score", "user")))
    )


@dataclass(frozen=True)
class Models:
    """What a sample teaches about views, in a form that applies to any partition."""

    keys: Array
    """Of the sample's videos, sorted."""
    codes: Array
    """Each key's `video` code in the sample, and then -1."""
    labels: Catalog
    """With no users and no videos."""
    clicks: ClickModel | None
    """None where the log has its own click scores."""
    scored_users: pl.DataFrame
    """The sample's users in order of `key`, with the `first` of their rows in `scores` and their number of `views`."""
    scores: Array
    """Of the sample's views, each by the fold that never saw it."""

    @classmethod
    def fit(cls, sample: Log, seed: int) -> Models:
        views, keys, catalog = sample.views, keys_by_code(sample.views, "video"), Catalog.of(sample.views)
        clicks, scores = None, np.zeros(0)
        if "click_score" not in views.columns:
            clicks, scores = fit_click_model(catalog, catalog.logged(views), views["click"].to_numpy(), seed)
        counts = np.bincount(views["user"].to_numpy())
        users = pl.DataFrame(
            {"key": keys_of(sample.profiles["user_id"]), "first": counts.cumsum() - counts, "views": counts}
        )
        labels, order = replace(catalog, users=pl.DataFrame(), videos=pl.DataFrame()), np.argsort(keys)
        return cls(keys[order], np.append(order, -1), labels, clicks, users.sort("key"), scores)

    def click_scores(self, log: Log, videos: Array) -> Array | None:
        """No view's score has seen its label. `videos` holds the log's video keys."""
        if self.clicks is None:
            return None
        keys, counts = keys_of(log.profiles["user_id"]), np.bincount(log.views["user"].to_numpy())
        known_keys, first, known_counts = (column.to_numpy() for column in self.scored_users)
        found = places(known_keys, keys)
        is_scored = (found >= 0) & (known_counts[found] == counts)  # the sample has only some of a heavy user's views
        rows, scores = np.repeat(is_scored, counts), np.empty(len(log.views))
        scores[rows] = self.scores[np.repeat(first[found], counts)[rows] + positions(counts[is_scored])]
        if not is_scored.all():
            showing = self.labels.logged(log.views)
            showing = replace(showing, video=self.codes[places(self.keys, videos)][showing.video])
            scores[~rows] = self.clicks.score_new_users(showing[~rows], log.views["click"].to_numpy()[~rows], keys)
        return scores
