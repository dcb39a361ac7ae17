"""One participant's files → the times of their views. Nothing else of an export leaves this module."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import polars as pl

from addictsim.basics import Array
from addictsim.logs.read.dropped_rows import DUPLICATE
from addictsim.logs.read.files import File
from addictsim.logs.read.times import EARLIEST, LATEST
from addictsim.logs.sources.exports import Problem, UnusableExport, instagram, tiktok, youtube
from addictsim.logs.sources.exports.archives import Member, as_utf8, inner_members, opened, require_small
from addictsim.logs.sources.exports.entries import Form, Kind

FORMS = (tiktok.JSON, tiktok.TEXT, youtube.JSON, instagram.JSON)
OTHER_ARCHIVES = (".rar", ".7z", ".tar", ".tgz", ".gz")
_LEFT_OUT = {Kind.ADVERTISEMENT: "advertisement", Kind.OTHER: "not a view"}
_EXPORT_PATH = re.compile(
    r"(^|/)(takeout|your_instagram_activity|ads_information|ads_and_topics)/|(^|/)(like list|likelijst)\.txt$"
)
_FEWEST_TO_COMPARE = 20


@dataclass(frozen=True)
class History:
    """One participant's entries on one platform, in order of time."""

    platform: str
    seconds: Array
    """Since 1970, UTC."""
    is_view: Array
    """The other entries stay, since each can end the view before it."""
    dropped: Counter[str]
    """The entries that are no views, by reason."""


def read_histories(files: Sequence[File], root: PurePosixPath) -> list[History]:
    """One for each platform on which the participant has a view, or else `UnusableExport`."""
    with opened(files, root) as members:
        if histories := _read(members):
            return histories
        inner = inner_members(members)
        if histories := _read(inner):
            return histories
        members += inner
        if html := _html_problem(members):
            raise UnusableExport(html)
        if len(members) == 1 and members[0].name.endswith(OTHER_ARCHIVES):
            raise UnusableExport(Problem.NOT_ZIP)
        for member in members[:1]:
            member.read(1)  # an archive that cannot be read at all is the better reason
    raise UnusableExport(Problem.NO_HISTORY)


def is_export(files: Sequence[File], root: PurePosixPath, if_damaged: bool = False) -> bool:
    """Whether the files are recognisably from a platform, usable or not. Only names and openings are read."""
    try:
        with opened(files, root) as members:
            if any(_EXPORT_PATH.search(str(member.path).lower()) for member in members):
                return True
            # An ordinary log can have a side table called user_data.json.
            found = _history_files(members)
            named = [member for form, member in found if form is not tiktok.JSON or not tiktok.is_table(member)]
            zipped = [member for member in members if member.name.endswith(".zip")]
            return bool(named or zipped) or _html_problem(members) in (Problem.YOUTUBE_HTML, Problem.INSTAGRAM_HTML)
    except UnusableExport:
        return if_damaged


def _history_files(members: Sequence[Member]) -> list[tuple[Form, Member]]:
    """For each form, the files with its usual name. Only where there is none are the others' openings read."""
    found: list[tuple[Form, Member]] = []
    unnamed = [member for member in members if not any(form.names.fullmatch(member.name) for form in FORMS)]
    for form in FORMS:
        own = [member for member in members if form.names.fullmatch(member.name)]
        own = own or [member for member in unnamed if form.recognises(member, len(members) == 1)]
        found += [(form, member) for member in own]
    return found


def _read(members: Sequence[Member]) -> list[History]:
    found = _history_files(members)
    if not found and len(members) == 1 and members[0].name.endswith(".json"):
        # TikTok's file can have any name, and start with a long section that is not known here.
        found = [(tiktok.JSON, members[0])] if not members[0].head.lstrip().startswith(b"[") else []
    require_small([member for _, member in found])
    tables: dict[str, list[pl.DataFrame]] = {}
    for form, member in found:
        tables.setdefault(form.platform, []).append(form.read(as_utf8(member.read())))
    histories = [_history(platform, own) for platform, own in tables.items()]
    return [history for history in histories if history.is_view.any()]


def _history(platform: str, tables: list[pl.DataFrame]) -> History:
    """Several files can be parts of one history, or downloads of it that overlap."""
    read = sum(map(len, tables))
    tables = [table.filter(pl.col.seconds.is_between(EARLIEST.timestamp(), LATEST.timestamp())) for table in tables]
    timed = tables[0]
    for table in tables[1:]:
        _require_one_account(timed["seconds"].to_numpy(), table["seconds"].to_numpy())
        timed = pl.concat([timed, table])
    # Within one second, a view goes after the advertisement that came with it.
    rows = timed.unique().sort("seconds", "kind", descending=[False, True])
    kind = rows["kind"].to_numpy()
    dropped = Counter({reason: int((kind == own).sum()) for own, reason in _LEFT_OUT.items()})
    dropped.update({DUPLICATE: len(timed) - len(rows), "no usable time": read - len(timed)})
    return History(platform, rows["seconds"].to_numpy().astype(np.uint32), kind == Kind.VIEW, dropped)


def _require_one_account(first: Array, second: Array) -> None:
    """Two files of one account agree on the period that both cover."""
    if not (len(first) and len(second)):
        return
    start, end = max(first.min(), second.min()), min(first.max(), second.max())
    both = [np.unique(seconds[(seconds >= start) & (seconds <= end)]) for seconds in (first, second)]
    fewer = min(map(len, both))
    if fewer >= _FEWEST_TO_COMPARE and len(np.intersect1d(both[0], both[1], assume_unique=True)) < fewer / 2:
        raise UnusableExport(Problem.SEVERAL_PEOPLE)


def _html_problem(members: Sequence[Member]) -> Problem | None:
    """Takeout's index is in HTML whatever the form of the history."""
    pages = [member for member in members if member.name.endswith(".html") and member.name != "archive_browser.html"]
    if any(form.names.fullmatch(member.name) for form in FORMS for member in members) or not pages:
        return None
    paths = " ".join(str(page.path).lower() for page in pages)
    if re.search("videos_watched|instagram|ads_information", paths):
        return Problem.INSTAGRAM_HTML
    if re.search("youtube|watch-history", paths) or b"mdl-" in pages[0].head or b"youtube.com/watch" in pages[0].head:
        return Problem.YOUTUBE_HTML
    return Problem.HTML
