"""Instagram's videos_watched.json, in its old and its new form. Advertisements have a file of their own."""

import re

import polars as pl

from addictsim.logs.sources.exports import Problem, UnusableExport
from addictsim.logs.sources.exports.archives import Member
from addictsim.logs.sources.exports.entries import Form, entries, json_list

_OLD_KEY = b'"impressions_history_videos_watched"'
_NEW_OPENING = re.compile(rb'(?s)\s*\[\s*\{.*?"label_values"')
_NEW_FIELDS = {"timestamp": pl.Float64, "label_values": pl.List(pl.Struct({"value": pl.String}))}
_OTHER_LISTS = re.compile("ads_|posts|liked|saved|stor(y|ies)|search|viewed|follow")
"""Every list of the new form has the same fields, so only its name says what it holds."""


def read(content: bytes) -> pl.DataFrame:
    """Either form."""
    if re.match(rb"\s*\{", content):
        return _read_old(content)
    values = pl.col.label_values.list.eval(pl.element().struct.field("value")).list.join(" ")
    return entries(json_list(content, _NEW_FIELDS), pl.col.timestamp, values)


def _read_old(content: bytes) -> pl.DataFrame:
    """The keys for the author and the time are translated, so each entry is searched for the fields inside them."""
    if not re.search(rb"(\]|null|\{)\s*\}\s*$", content[-1000:]):
        raise UnusableExport(Problem.DAMAGED)
    texts = content.decode(errors="replace").split('"string_map_data"')[1:]
    rows = pl.DataFrame({"text": texts}, {"text": pl.String})
    # Fields other than the time can have a timestamp of 0.
    seconds = pl.col.text.str.extract(r'"timestamp"\s*:\s*([1-9]\d*)')
    return entries(rows, seconds, pl.col.text.str.extract(r'"value"\s*:\s*"([^"]+)'))


def _recognises(member: Member, alone: bool) -> bool:
    if not member.name.endswith(".json"):
        return False
    if alone and _NEW_OPENING.match(member.head):
        return not _OTHER_LISTS.search(member.name)
    return _OLD_KEY in member.head


JSON = Form("Instagram", re.compile(r"videos_watched[\W_\d]*\.json"), _recognises, read)
