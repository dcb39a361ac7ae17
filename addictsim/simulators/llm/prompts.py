"""What a language model is shown, and the tokens that it may answer with.

With words, it reads a title, a video's tags or a profile alone, so one pass serves every view that has that text. With
letters, it follows a session and names each view's watch-time bin. Nothing in a log's text can become a special token.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from addictsim.addiction import UNKNOWN, Showing
from addictsim.addiction.utility import to_consumption
from addictsim.basics import Array, InputError
from addictsim.simulators.features import FEATURE_NAMES, Features
from addictsim.simulators.interface import Context
from addictsim.simulators.llm.config import LlmConfig
from addictsim.simulators.llm.network import TokenSequence, group_by_length

WINDOW_VIEWS = 32
"""A transcript starts afresh after this many views, so a session of any length fits any model."""
RECENT_VIEWS = 5
PROFILE = {"gender": "", "age": "age ", "residence": "", "income": "income "}
"""The columns that are read, each with the word that goes before its value."""
TEXTS = {"title": "Video: {}. So", "tags": "Video about {}. So", "profile": "Viewer: {}. So"}
"""The texts that are read as words, each with its prompt."""
NONE = -1

_PRAISE = """amazing great fascinating hilarious beautiful exciting wonderful awesome fantastic incredible entertaining
brilliant fun excellent stunning inspiring"""
_BLAME = """boring dull bad terrible awful tedious useless annoying disappointing poor pointless plain slow confusing
ugly weak"""
_OTHER_WORDS = """cute sweet sad scary angry strange crazy cool simple easy hard long short fast quiet loud young old
rich cheap expensive healthy delicious useful helpful important serious silly romantic dangerous popular famous real
fake new happy tired busy smart lucky food music dance sports games animals children family love money work school news
politics science history travel nature cars fashion movies shopping women men"""


@dataclass(frozen=True)
class Prompts:
    """The prompts of some views. A view has one for each of `TEXTS`, or with letters just one."""

    sequences: list[TokenSequence]
    sequence_np: Array
    """The sequence that holds each prompt, or `NONE`."""
    end: Array
    """Which end of its sequence is the view's."""
    first_unread: int | None = None
    """The first view that lost a prompt to a budget of tokens. Selections do not keep it."""

    def __getitem__(self, rows: Array | slice) -> Prompts:
        return self._used(self.sequence_np[rows], self.end[rows])

    def only(self, texts_p: Array) -> Prompts:
        """Without the texts that are false here."""
        return self._used(np.where(texts_p, self.sequence_np, NONE), self.end)

    @classmethod
    def join(cls, parts: Sequence[Prompts]) -> Prompts:
        """The views of several, end to end. Equal sequences become one."""
        distinct: dict[tuple[int, ...], tuple[int, TokenSequence]] = {}
        indices = []
        for part in parts:
            new = [distinct.setdefault(tuple(own.tokens), (len(distinct), own))[0] for own in part.sequences]
            indices.append(np.array([*new, NONE])[part.sequence_np])
        ends = np.concatenate([part.end for part in parts])
        return cls([sequence for _, sequence in distinct.values()], np.concatenate(indices), ends)

    @property
    def answer_np(self) -> Array:
        """Where each prompt's answer stands among those of all the sequences, or `NONE`."""
        first = np.cumsum([0, *(len(sequence.ends) for sequence in self.sequences)])
        return np.where(self.sequence_np == NONE, NONE, first[self.sequence_np] + self.end[:, None])

    def passes(self, own: slice, max_tokens: int) -> Iterator[Array]:
        """One rank's share of the views, in sets that each make a forward pass of about `max_tokens` or need none."""
        present_np = self.sequence_np != NONE
        lead = self.sequence_np[np.arange(len(present_np)), present_np.argmax(1)]
        leads = np.unique(lead[lead != NONE])[own]
        share = max_tokens // max(present_np.any(0).sum(), 1)
        for batch in group_by_length([self.sequences[index] for index in leads], share):
            yield np.flatnonzero(np.isin(lead, leads[batch]))
        if len(unread := np.flatnonzero(lead == NONE)[own]):
            yield unread

    def _used(self, sequence_np: Array, end: Array) -> Prompts:
        used = np.unique(sequence_np[sequence_np != NONE])
        renumbered = np.where(sequence_np == NONE, NONE, np.searchsorted(used, sequence_np))
        return Prompts([self.sequences[index] for index in used], renumbered, end)


class ViewPrompt(NamedTuple):
    """The parts of one view's prompt."""

    position: int
    header: list[int]
    previous_answer: int
    line: list[int]


class Transcript:
    """One session's prompt, as it grows."""

    def __init__(self, per_view: bool) -> None:
        self._per_view = per_view
        self._lines: list[list[int]] = []

    def add(self, view: ViewPrompt) -> list[int]:
        """The whole prompt for one more view."""
        if view.position == 0 or (not self._per_view and view.position % WINDOW_VIEWS == 0):
            self._lines = []
        else:
            self._lines[-1] = [*self._lines[-1], view.previous_answer]
        self._lines = [*(self._lines[-RECENT_VIEWS:] if self._per_view else self._lines), view.line]
        return view.header + [token for line in self._lines for token in line]


class Prompter:
    """Writes the prompts of one model for one run."""

    def __init__(self, tokenizer: Any, basis: Features, config: LlmConfig) -> None:
        self._tokenizer, self.basis, self._config = tokenizer, basis, config
        self._per_view = config.prompt == "per-view"
        self._encode = lru_cache(maxsize=1 << 16)(self._tokens)
        self._cut = lru_cache(maxsize=1 << 16)(self._shortened)
        self._profiles = basis.profiles.select("user_id", *(name for name in PROFILE if name in basis.profiles.columns))
        self._opening = [token for token in tokenizer.encode("")[:1] if token == tokenizer.bos_token_id]
        letters = " ".join([*ascii_uppercase[: len(basis.bins)], "next", "stop"])
        praise, blame, others, named = (
            [self._encode(f" {word}")[-1] for word in words.split()]
            for words in (_PRAISE, _BLAME, _OTHER_WORDS, letters)
        )
        self.answers = list(dict.fromkeys(praise + blame + others)) if config.prompt == "words" else named
        """The tokens of the words. With letters, that of each bin, then those for staying and for leaving."""
        self.praise_a = np.isin(self.answers, praise) / len(praise) - np.isin(self.answers, blame) / len(blame)
        """The answers' logits → how far the model prefers words of praise to words of blame."""
        if len(set(self.answers)) < len(self.answers):
            raise InputError(
                f"The tokenizer of {config.model} cannot tell the answer letters apart: use another model."
            )

    def prompts(self, context: Context, max_tokens: float = math.inf) -> Prompts:
        """For consecutive sessions. Words are read in the order of their first views, up to `max_tokens` in all."""
        if self._config.prompt == "words":
            return self.in_words(context.showing, np.ones(len(TEXTS), bool), max_tokens)
        sequences = self.sequences(context)
        counts = [len(sequence.ends) for sequence in sequences]
        sequence = np.repeat(np.arange(len(counts)), counts)
        return Prompts(sequences, sequence[:, None], np.arange(len(sequence)) - np.searchsorted(sequence, sequence))

    def in_words(self, showing: Showing, texts_p: Array, max_tokens: float = math.inf) -> Prompts:
        """The prompts of those of `TEXTS` that are true here."""
        first_rows, indices = [], {}
        for p in np.flatnonzero(texts_p):
            texts, codes = self._texts(list(TEXTS)[p], showing)
            distinct: dict[tuple[str, ...], int] = {}
            indices[p] = np.array([distinct.setdefault(text, len(distinct)) for text in texts], int)[codes]
            rows = np.unique(indices[p], return_index=True)[1]
            first_rows += [(row, p, index, text) for (text, index), row in zip(distinct.items(), rows, strict=True)]
        sequences: list[TokenSequence] = []
        place_pn, first_unread = np.full((len(TEXTS), len(showing)), NONE), None
        for row, p, index, text in sorted(first_rows):
            limit = self._config.field_tokens if p else self._config.title_tokens
            if words := ", ".join(filter(None, (self._cut(field, limit) for field in text))):
                sequence = self.ask(list(TEXTS)[p], words)
                if (max_tokens := max_tokens - len(sequence.tokens)) < 0:
                    first_unread = int(row)
                    break
                place_pn[p, index] = len(sequences)
                sequences.append(sequence)
        for p, index_n in indices.items():
            place_pn[p] = place_pn[p, index_n]
        return Prompts(sequences, place_pn.T, np.zeros(len(showing), int), first_unread)

    def ask(self, text: str, words: str) -> TokenSequence:
        """The prompt for one of `TEXTS`."""
        tokens = self._opening + self._encode(TEXTS[text].format(words))
        return TokenSequence(tokens, [len(tokens) - 1])

    def transcript(self) -> Transcript:
        """An empty one."""
        return Transcript(self._per_view)

    def view_prompts(self, context: Context) -> Iterator[ViewPrompt]:
        """Each view's own tokens."""
        showing, bins = context.showing, self.basis.bins
        expected, habit = (context.features[:, FEATURE_NAMES.index(f"{of}_consumption")] for of in ("expected", "user"))
        usual = bins.assign(expected.clip(0), showing.duration_seconds)
        keenness = np.clip(np.round(habit / 0.05) + 12, 0, 24).astype(int)
        bands = showing.duration_band
        for i, (user, video, category) in enumerate(zip(showing.user, showing.video, showing.category, strict=True)):
            about = self._about(int(video), int(category))
            if self._per_view:
                header = self._instructions() + self._profile(int(user))
                line = (
                    self._encode(f"\nVideo: {showing.duration_seconds[i]:.0f} seconds")
                    + about
                    + self._encode(". Watched:")
                )
            else:
                header = (
                    self._encode("Viewer") + self._profile(int(user)) + self._encode(f" {ascii_lowercase[keenness[i]]}")
                )
                line = self._encode(f" {ascii_lowercase[bands[i]]}") + about + [self.answers[usual[i]]]
            yield ViewPrompt(
                int(context.position[i]), self._opening + header, self.answers[context.previous_bin[i]], line
            )

    def sequences(self, context: Context) -> list[TokenSequence]:
        """For consecutive sessions. Prompts that continue one another share a sequence."""
        sequences: list[TokenSequence] = []
        transcript = self.transcript()
        for view in self.view_prompts(context):
            tokens = transcript.add(view)
            continues = not self._per_view and view.position % WINDOW_VIEWS > 0
            sequences.append(TokenSequence(tokens, [*(sequences.pop().ends if continues else []), len(tokens) - 1]))
        return sequences

    def _instructions(self) -> list[int]:
        minute = np.array([60.0])
        whole = self.basis.bins.assign(to_consumption(minute), minute)[0]
        last = len(self.basis.bins) - 1
        return self._encode(
            "You are scrolling through short videos. Say how long you watch each with one letter, from A (skipped at "
            f"once) through {ascii_uppercase[whole]} (to the end) to {ascii_uppercase[last]} (many times).\nProfile:"
        )

    def _texts(self, text: str, showing: Showing) -> tuple[list[tuple[str, ...]], Array]:
        """The fields of this text for each distinct video or user, and each view's place among those."""
        codes, index = np.unique(showing.user if text == "profile" else showing.video, return_inverse=True)
        table = self._profiles if text == "profile" else self.basis.catalog.videos
        columns = {"title": {"title": ""}, "tags": {"category": "", "tags": ""}, "profile": PROFILE}[text]
        labels = {name: label for name, label in columns.items() if name in table.columns}
        found: list[tuple[str, ...]] = [()] * len(codes)
        if labels:
            known = codes[codes != UNKNOWN]
            found[len(codes) - len(known) :] = [
                tuple(label + own for label, own in zip(labels.values(), map(_written, row), strict=True) if own)
                for row in table.select(*labels)[known].iter_rows()
            ]
        return found, index

    def _shortened(self, text: str, limit: int) -> str:
        """On one line, and cut at neither a part of a character nor a part of a number."""
        text = " ".join(text.split())
        tokens = self._tokens(" " + text[: 16 * limit])
        length = len(self._tokenizer.decode(tokens[:limit]).strip().rstrip("\ufffd"))
        if len(tokens) <= limit:
            length = 16 * limit
        return re.sub(r"\d+$", "", text[:length]).rstrip() if text[length : length + 1].isdigit() else text[:length]

    def _profile(self, user: int) -> list[int]:
        values = () if user == UNKNOWN else self._profiles.row(user)[1:]
        return [token for value in values for token in self._field(value, self._config.field_tokens)]

    def _about(self, video: int, category: int) -> list[int]:
        catalog = self.basis.catalog
        name = None if category == UNKNOWN else catalog.categories[category]
        title = None if video == UNKNOWN else catalog.videos["title"][video]
        return self._field(name, self._config.field_tokens) + self._field(title, self._config.title_tokens)

    def _field(self, value: str | float | None, limit: int) -> list[int]:
        text = f"{value:.0f}" if isinstance(value, float) else " ".join((value or "")[: 16 * limit].split())
        return self._encode(f" {text}")[:limit] if text else []

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def _written(value: Any) -> str:
    if isinstance(value, float):
        return np.format_float_positional(value, 2, trim="-") if math.isfinite(value) else ""
    return "" if value is None else str(value)
