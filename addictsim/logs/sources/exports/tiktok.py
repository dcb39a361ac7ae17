"""TikTok's export: one JSON file with every section, or a text file for each."""

import re

import polars as pl

from addictsim.logs.sources.exports import Problem, UnusableExport
from addictsim.logs.sources.exports.archives import Member
from addictsim.logs.sources.exports.entries import Form, entries, json_list, seconds_of

_SECTIONS = re.compile(
    rb'(?i)"(video browsing history|watch history|your activity|ads and data|app settings|direct messages?|like list'
    rb'|profile info(rmation)?|favorite (effects|videos)|login history)"\s*:\s*\{'
)
# The person's own posts are a VideoList too, so the section's name is needed.
_HISTORY = re.compile(rb'(?i)"(?:video[ _]?browsing|watch)[ _]?history"\s*:\s*\{[^\[\]{}]*?"video_?list"\s*:\s*(?=\[)')
_LIST_END = re.compile(rb'\](?=\s*(\}|,\s*"))')
_ROWS = re.compile(rb'\s*(\[|\{.*\}\s*\n\s*\{|\{.*"user_id")')
_BLOCK = re.compile(rb"(\A|\n\r?\n)[^:\n]+: *\d{4}-\d\d-\d\d.+\n.+://\S+/video/\S+[ \r]*(\n\r?\n|\s*\Z)")
_HISTORY_WORDS = re.compile("histor|geschiedenis|verlauf|cronolog|geçmiş|riwayat|lịch sử|истори|履歴|历史|기록|سجل")
_OTHER_HISTORY_WORDS = re.compile("share|delen|compart|partag|teil|condivi|live|post|public|login")
_LIKES_WORDS = re.compile(r"\b(like|favo|gusta|aime|gefällt|piace|curtid|preferit)")
"""Other sections are blocks of a date and a link too."""


def read_json(content: bytes) -> pl.DataFrame:
    """Only the history's own list is parsed."""
    found = _HISTORY.search(content)
    end = _LIST_END.search(content, found.end()) if found else None
    if not end and (found or not content.rstrip().endswith(b"}")):
        raise UnusableExport(Problem.DAMAGED)
    fields = dict.fromkeys(("Date", "Link", "VideoLink"), pl.String)
    rows = json_list(content[found.end() : end.end()] if found and end else b"", fields)
    return entries(rows, seconds_of(pl.col.Date), pl.coalesce("Link", "VideoLink"))


def read_text(content: bytes) -> pl.DataFrame:
    """Blocks of a date and a link. Their keys are translated, and are not read."""
    lines = pl.DataFrame({"line": content.decode(errors="replace").splitlines()}, {"line": pl.String})
    value = pl.col.line.str.replace("：", ":", literal=True).str.splitn(":", 2).struct[1].str.strip_chars()
    rows = lines.select(date=value).with_columns(link=pl.col.date.shift(-1))
    return entries(rows.filter(pl.col.date.str.contains(r"^\d")), seconds_of(pl.col.date), pl.col.link)


def is_table(member: Member) -> bool:
    """Whether a file with the name of TikTok's is rows of JSON instead, as an ordinary log's table of users can be."""
    return bool(_ROWS.match(member.head)) and not _SECTIONS.search(member.head)


def _is_json(member: Member, _alone: bool) -> bool:
    return member.name.endswith(".json") and bool(_SECTIONS.search(member.head))


def _is_text(member: Member, alone: bool) -> bool:
    name = member.name
    if not name.endswith(".txt") or _LIKES_WORDS.search(name):
        return False
    could_be = not _OTHER_HISTORY_WORDS.search(name) if _HISTORY_WORDS.search(name) else alone
    return could_be and bool(_BLOCK.search(member.head))


JSON = Form("TikTok", re.compile(r"user_data(_tiktok)?\.json"), _is_json, read_json)
TEXT = Form("TikTok", re.compile(r"((watch|(video )?browsing) history|kijkgeschiedenis)\.txt"), _is_text, read_text)
