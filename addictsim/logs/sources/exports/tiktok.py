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
_BLOCK = re.compile(rb"\s*[^:\n]+: *\d{4}-\d\d-\d\d[^\n]+\n[^\n]+https?://\S+/video/\S+[ \r]*(\n\s*\n|\s*$)")
_HISTORY_WORDS = re.compile("histor|geschiedenis|verlauf|cronolog|geçmiş|riwayat|lịch sử|истори|履歴|历史|기록|سجل")
_OTHER_LIST_WORDS = re.compile(
    "like|gusta|aime|gefällt|piace|curtid|favo|prefer|share|delen|compart|partag|teil|condivi|live|post|public|login"
)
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


def is_nested(member: Member) -> bool:
    """Whether a JSON file starts as an object of sections, as an ordinary table in JSON does not."""
    return bool(re.match(rb'\s*\{\s*"[^"]+"\s*:\s*\{\s*("[^"]+"\s*:\s*\{|\})', member.head)) or _is_json(member, False)


def _is_json(member: Member, _alone: bool) -> bool:
    return member.name.endswith(".json") and bool(_SECTIONS.search(member.head))


def _is_text(member: Member, alone: bool) -> bool:
    if not member.name.endswith(".txt") or _OTHER_LIST_WORDS.search(member.name):
        return False
    return bool((alone or _HISTORY_WORDS.search(member.name)) and _BLOCK.match(member.head))


JSON = Form("TikTok", re.compile(r"user_data(_tiktok)?\.json"), _is_json, read_json)
TEXT = Form("TikTok", re.compile(r"((watch|(video )?browsing) history|kijkgeschiedenis)\.txt"), _is_text, read_text)
