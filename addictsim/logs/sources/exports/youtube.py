"""YouTube's history in Google Takeout: a JSON list whose file name and titles are in the person's language."""

import re

import polars as pl

from addictsim.logs.sources.exports.archives import Member
from addictsim.logs.sources.exports.entries import Form, Kind, entries, json_list, seconds_of

_FIELDS = dict.fromkeys(("header", "title", "titleUrl", "time"), pl.String) | {
    "details": pl.List(pl.Struct({"name": pl.String}))
}
_OPENING = re.compile(rb'(?is)\s*\[\s*\{.*?"header"\s*:\s*"YouTube')
_VIDEO_LINK = r"youtube\.com\\?/(?:watch\?|shorts|live)|youtu\.be"
_SEARCH_LINK = "/results?"
_VIDEO_WORD = r"(?i)[vw][ií]d[eé]o|film|видео|відео|βίντεο|動画|视频|影片|동영상|فيديو|वीडियो"
"""A deleted video has no link, and a title such as "Watched a video that has been removed"."""
_VERB_SHARE, _VERB_TITLES = 0.8, 500


def read(content: bytes) -> pl.DataFrame:
    """The search history has the same form, and a translated name too. It gives no entries."""
    rows = json_list(content, _FIELDS).with_columns(pl.col("header", "title", "titleUrl").fill_null(""))
    link, title = pl.col.titleUrl, pl.col.title
    is_advertisement = pl.col.details.list.len().fill_null(0) > 0
    rows = rows.with_columns(linked=link.str.contains(_VIDEO_LINK) & ~is_advertisement)
    is_view, is_deleted = pl.col.linked, title.str.contains(_VIDEO_WORD)
    if verbs := _verbs(rows.filter("linked")["title"]):
        is_view &= pl.any_horizontal(verbs)  # "Liked ..." links to a video too
        is_deleted |= pl.all_horizontal(verbs)
    is_view = (is_view | (is_deleted & (link == ""))) & (pl.col.header != "YouTube Music")
    kind = pl.when(is_advertisement).then(Kind.ADVERTISEMENT.value).when(~is_view).then(Kind.OTHER.value)
    found = entries(rows, seconds_of(pl.col.time), link, kind.otherwise(Kind.VIEW.value))
    searches = rows["titleUrl"].str.contains(_SEARCH_LINK, literal=True).sum()
    return found.clear() if searches > (found["kind"] == Kind.VIEW.value).sum() else found


def _verbs(titles: pl.Series) -> list[pl.Expr]:
    """Tests for the word that starts or ends most titles, as in "Watched ..." and "... angesehen"."""
    words = titles.gather_every(len(titles) // _VERB_TITLES + 1).str.split(" ")
    tests = []
    for ends, has in (
        (words.list.first(), pl.col.title.str.starts_with),
        (words.list.last(), pl.col.title.str.ends_with),
    ):
        for word, count in ends.value_counts().iter_rows():
            if word and count >= _VERB_SHARE * len(words):
                tests.append(has(word))
    return tests


def _recognises(member: Member, _alone: bool) -> bool:
    if not (member.name.endswith(".json") and _OPENING.match(member.head)):
        return False
    return member.head.count(_SEARCH_LINK.encode()) <= len(re.findall(_VIDEO_LINK.encode(), member.head))


JSON = Form("YouTube", re.compile(r"watch-history\.json"), _recognises, read)
