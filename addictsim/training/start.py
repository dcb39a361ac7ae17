"""Where training starts: a least-squares fit from the frozen model's words to what the fast simulator misses.

One forward pass over each distinct text does what hundreds of noisy gradient steps would.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from addictsim.basics import Array
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Logged
from addictsim.simulators.llm.prompts import NONE, TEXTS, Prompts
from addictsim.simulators.llm.readout import Readout, novelty, session_of
from addictsim.training.residuals import Residuals

EVIDENCE = 3.0
"""A text is read on only if that makes the training rows e³, or 20, times as likely."""
_SPREADS = (0.0, *np.geomspace(0.005, 0.64, 8))
"""How much texts may differ through praise, and through all the other words. The training rows choose one of each."""


@dataclass(frozen=True)
class Evidence:
    """What the training views say of each distinct prompt of one text, on C and on leaving."""

    sequence: Array
    score_m2: Array
    information_m2: Array
    squares_m: Array
    products_mh: Array
    session_hh: Array
    """Sums over the views: of the squared novelty, of it times `Given.session_nh`, and of that times itself."""

    @classmethod
    def of_each_text(cls, basis: Features, train: Logged, prompts: Prompts, residuals: Residuals) -> list[Evidence]:
        """In the order of `TEXTS`."""
        showing, novelty_np, found = train.context.showing, novelty(basis, train.context), []
        session_nh, variance = session_of(train.context), max(residuals.missed.var(), 1e-6)
        score_n2 = np.column_stack([residuals.missed / variance, residuals.score_n2[:, 1]])
        information_n2 = np.column_stack([np.full(len(train), 1 / variance), residuals.information_n2[:, 1]])
        for p, text in enumerate(TEXTS):
            rows = np.flatnonzero(prompts.sequence_np[:, p] != NONE)
            owners = (showing.user if text == "profile" else showing.video)[rows]
            _, first, owner = np.unique(owners, return_index=True, return_inverse=True)
            share, session = novelty_np[rows, p, None], session_nh[rows]
            score_o2, information_o2 = (
                _sums(owner, score_n2[rows] * share),
                _sums(owner, information_n2[rows] * share**2),
            )
            # The views of one video or user share whatever else sets it apart, so together they say less.
            excess = ((score_o2**2 - information_o2).sum(0) / (information_o2**2).sum(0).clip(1e-12)).clip(0)
            kept_o2 = 1 / (1 + excess * information_o2)
            sequence, index = np.unique(prompts.sequence_np[rows[first], p], return_inverse=True)
            by_owner = _sums(index, score_o2 * kept_o2), _sums(index, information_o2 * kept_o2)
            by_view = _sums(index[owner], share**2)[:, 0], _sums(index[owner], share * session), session.T @ session
            found.append(cls(sequence, *by_owner, *by_view))
        return found


def fit_start(readout: Readout, evidence: list[Evidence], logits_ma: Array, praise_a: Array) -> None:
    """Set the readout's centre and slopes, and take all trust from a text that tells nothing."""
    logits_ma = logits_ma.astype(float) - logits_ma.mean(1, keepdims=True)
    for p, own in enumerate(evidence):
        centre_a, slopes_a2 = np.zeros(len(praise_a)), np.zeros((len(praise_a), 2))
        if len(own.sequence) > 1 and own.information_m2.sum(0).all():
            centre_a = np.average(logits_ma[own.sequence], 0, own.information_m2[:, 0])
            for d in range(2):
                words_ma = logits_ma[own.sequence] - centre_a
                slopes_a2[:, d] = _slopes(words_ma, praise_a, own.score_m2[:, d], own.information_m2[:, d])
            factor, foreseen_h = _foreseen(own, words_ma @ slopes_a2[:, 0])
            slopes_a2[:, 0] *= factor
            readout.foreseen_ph[p] = torch.tensor(factor * foreseen_h)
        readout.centre_pa[p], readout.slopes_pa2[p] = torch.tensor(centre_a), torch.tensor(slopes_a2)
        readout.trust_s2[p] = torch.tensor(slopes_a2.any(0))


def _slopes(words_ma: Array, praise_a: Array, score: Array, information: Array) -> Array:
    """Ridge regression, with the penalties that make the rows most likely.

    Praise has a penalty of its own. Where it explains the known titles, it is what carries over to other words.
    """
    share = information / information.sum()
    words_ma, score = words_ma - share @ words_ma, score - share * score.sum()
    scale, praise_scale = np.sqrt(share @ (words_ma**2).sum(1)), np.sqrt(share @ (words_ma @ praise_a) ** 2)
    curvature_aa, slope_a = (words_ma.T * information) @ words_ma, words_ma.T @ score
    most, best = EVIDENCE, np.zeros(len(praise_a))
    for through_praise, through_words in product(_SPREADS, _SPREADS):
        prior_aa = (through_words / max(scale, 1e-3)) ** 2 * np.eye(len(praise_a))
        prior_aa += (through_praise / max(praise_scale, 1e-3)) ** 2 * np.outer(praise_a, praise_a)
        system_aa = np.eye(len(praise_a)) + curvature_aa @ prior_aa
        slopes_a = prior_aa @ np.linalg.solve(system_aa, slope_a)
        if (evidence := (slope_a @ slopes_a - np.linalg.slogdet(system_aa)[1]) / 2) > most:
            most, best = evidence, slopes_a
    return best


def _foreseen(own: Evidence, said_m: Array) -> tuple[float, Array]:
    """By what factor the fit falls short of the text's whole effect, and the part that the history foretells.

    The fast forecast holds that part already, so its residuals show only the rest (Frisch, Waugh and Lovell).
    """
    products_h, squares = said_m @ own.products_mh, said_m**2 @ own.squares_m
    foreseen_h = np.linalg.lstsq(own.session_hh, products_h)[0]
    return 1 / (1 - min(products_h @ foreseen_h / max(squares, 1e-12), 0.5)), foreseen_h


def _sums(index: Array, values_nc: Array) -> Array:
    return np.column_stack([np.bincount(index, column) for column in values_nc.T])
