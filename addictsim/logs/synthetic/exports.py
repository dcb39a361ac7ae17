"""A donation study with a known truth: a synthetic log, written as each platform's export would hold it."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import Field

from addictsim.basics import Array, Settings
from addictsim.logs.sources.exports import SYNTHETIC_TRUTH

PRIVATE = "PRIVATE-SECTION"
"""Stands in every part of an export that is not its watch history."""
PAUSE_SECONDS = (180, 3000)
SURVEY_CORRELATION = 0.6
"""Between `problem_use` and the logarithm of minutes a day. `sleep_hours` is unrelated to use."""
_ADVERTISEMENT_SHARE, _ADVERTISEMENT_SECONDS = 0.08, (5, 30)
_YOUTUBE_LENGTH = 3.0
"""How many times longer a view is there."""
_TIME = pl.from_epoch("seconds").dt.strftime("%Y-%m-%d %H:%M:%S")
_TIKTOK_LINK = pl.format("https://www.tiktokv.com/share/video/7{}/", pl.col.video.cast(pl.String).str.zfill(18))


class ExportsConfig(Settings):
    """A donation study in place of a log."""

    exports: bool = False
    """Write a folder with each user's TikTok, YouTube or Instagram export, a survey, and the truth."""
    pause_share: float = Field(0.02, ge=0, le=0.5)
    """With --exports, the share of views that a pause of 3 to 50 minutes follows."""


def _listed(entries: pl.DataFrame, entry: pl.Expr, separator: str = ",\n") -> str:
    return entries.reverse().select(entry.str.join(separator)).item()


def _object(template: object, *values: pl.Expr | str) -> pl.Expr:
    """JSON for each entry, indented as the platforms do. "@" in the template takes a text, and "#" a number."""
    first, *rest = json.dumps(template, indent=2).replace('"#"', "@").split("@")
    parts = [pl.lit(first)]
    for value, text in zip(values, rest, strict=True):
        parts += [pl.col(value) if isinstance(value, str) else value, pl.lit(text)]
    return pl.concat_str(parts)


def _tiktok_json(entries: pl.DataFrame, activity: str, history: str, file: str) -> dict[str, str]:
    other = [{"Date": "2020-02-02 02:02:02", "Link": f"https://www.tiktokv.com/share/video/{PRIVATE}/"}]
    sections = {
        "Profile": {"Profile Information": {"ProfileMap": {"userName": PRIVATE}}},
        "Video": {"Videos": {"VideoList": other}},
        activity: {"Like List": {"ItemFavoriteList": other}, history: {"VideoList": ["@"]}},
    }
    views = _listed(entries, _object({"Date": "@", "Link": "@"}, _TIME, _TIKTOK_LINK))
    return {file: json.dumps(sections, indent=2).replace('"@"', views)}


def _tiktok_text(entries: pl.DataFrame, date: str, history: str, likes: str) -> dict[str, str]:
    views = _listed(entries, pl.format(date + ": {} UTC\nLink: {}\n", _TIME, _TIKTOK_LINK), "\n")
    liked = f"{date}: 2020-02-02 02:02:02 UTC\nLink: https://www.tiktokv.com/share/video/{PRIVATE}/\n"
    return {f"TikTok/{likes}": liked, f"TikTok/{history}": views}


def _youtube(entries: pl.DataFrame, title: str, history: str, searches: str) -> dict[str, str]:
    entry = {"header": "YouTube", "title": title, "titleUrl": "https://www.youtube.com/watch?v=@"}
    ending = {"time": "@.250Z", "products": ["YouTube"], "activityControls": ["YouTube watch history"]}
    channel = {"subtitles": [{"name": "A channel", "url": "https://www.youtube.com/channel/UC0000000000000000000000"}]}
    values = "video", pl.col.video.cast(pl.String).str.zfill(11), _TIME.str.replace(" ", "T")
    advertisement = _object(entry | {"details": [{"name": "From Google Ads"}]} | ending, *values)
    either = pl.when("is_advertisement").then(advertisement).otherwise(_object(entry | channel | ending, *values))
    search = {"header": "YouTube", "title": PRIVATE, "time": "2020-02-02T02:02:02.000Z"}
    search["titleUrl"] = f"https://www.youtube.com/results?search_query={PRIVATE}"
    return {f"Takeout/{searches}": json.dumps([search]), f"Takeout/{history}": f"[{_listed(entries, either)}]"}


def _instagram(entries: pl.DataFrame, is_new: bool) -> dict[str, str]:
    if is_new:
        link = {"label": "URL", "value": "https://www.instagram.com/reel/@/"}
        entry = _object({"timestamp": "#", "media": [], "label_values": [link]}, "seconds", "video")
        views = f"[{_listed(entries, entry)}]"
    else:
        fields = {"Auteur": {"value": "author @"}, "Tijd": {"timestamp": "#"}}
        entry = _object({"string_map_data": fields}, "video", "seconds")
        views = f'{{"impressions_history_videos_watched": [{_listed(entries, entry)}]}}'
    other = json.dumps([{"timestamp": 1580608922, "label_values": [{"label": "URL", "value": PRIVATE}]}])
    folder = "ads_information/ads_and_topics"
    return {f"{folder}/ads_viewed.json": other, f"{folder}/videos_watched.json": views}


FORMS: dict[str, Callable[[pl.DataFrame], dict[str, str]]] = {
    "tiktok-json": lambda e: _tiktok_json(e, "Your Activity", "Watch History", "user_data_tiktok.json"),
    "youtube": lambda e: _youtube(
        e, "Watched clip @", "YouTube/history/watch-history.json", "YouTube/history/search-history.json"
    ),
    "instagram": lambda e: _instagram(e, is_new=True),
    "tiktok-text": lambda e: _tiktok_text(e, "Date", "Activity/Watch History.txt", "Activity/Like List.txt"),
    "tiktok-json-old": lambda e: _tiktok_json(e, "Activity", "Video Browsing History", "user_data.json"),
    "youtube-german": lambda e: _youtube(
        e, "@ angesehen", "YouTube/Verlauf/Wiedergabeverlauf.json", "YouTube/Verlauf/Suchverlauf.json"
    ),
    "instagram-old": lambda e: _instagram(e, is_new=False),
    "tiktok-text-dutch": lambda e: _tiktok_text(e, "Datum", "Activiteit/Kijkgeschiedenis.txt", "Likelijst.txt"),
}
"""Each gives an export's files by path, from entries with `seconds`, `video` and `is_advertisement`."""


def write_export(path: Path, form: str, entries: pl.DataFrame) -> None:
    """As a zip archive, which is the same for the same entries."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in FORMS[form](entries).items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, 1)


def timeline(earliest: Array, watch: Array, pause: Array, advertised: bool, rng: np.random.Generator) -> pl.DataFrame:
    """One person's entries. A view starts at its `earliest` second, or when the one before and its pause have ended."""
    has_advertisement = rng.random(len(watch)) < _ADVERTISEMENT_SHARE * advertised
    taken = watch + pause + has_advertisement * rng.uniform(*_ADVERTISEMENT_SECONDS, len(watch))
    before = np.cumsum(taken) - taken
    start = before + np.maximum.accumulate(earliest - before)
    views = pl.DataFrame({"seconds": start, "watch_seconds": watch, "is_advertisement": False})
    advertisements = views.with_columns(seconds=start + watch, watch_seconds=0.0, is_advertisement=True)
    entries = pl.concat([views, advertisements.filter(has_advertisement)]).sort("seconds")
    return entries.with_columns(pl.col.seconds.cast(pl.Int64), video=rng.integers(10**9, size=len(entries)))


def true_use(entries: pl.DataFrame) -> dict[str, float]:
    """A person's `views`, and their `minutes_per_day` over the days in UTC on which they watched."""
    views = entries.filter(~pl.col.is_advertisement)
    days = (views["seconds"] // 86_400).n_unique()
    return {"views": len(views), "minutes_per_day": float(views["watch_seconds"].sum()) / 60 / days}


def write_study(log: pl.DataFrame, folder: Path, config: ExportsConfig, seed: int) -> pl.DataFrame:
    """Write each user's export, in the forms in turn, with survey.csv and the truth. Returns everyone's `true_use`."""
    rng, truth = np.random.default_rng([seed, 16]), {}
    users = log.sort("user_id", "timestamp").partition_by("user_id")
    for number, views in enumerate(users):
        form, name = list(FORMS)[number % len(FORMS)], f"P{number + 1:03d}"
        is_youtube = form.startswith("youtube")
        seconds = views["timestamp"].dt.epoch("ms").to_numpy() / 1000
        watch = views["watch_seconds"].to_numpy() * (_YOUTUBE_LENGTH if is_youtube else 1)
        # Only a session's first view keeps its time, so that nothing but watching and pauses lies between the others.
        earliest = np.where(np.diff(seconds, prepend=0) > PAUSE_SECONDS[1], seconds, 0)
        pause = (rng.random(len(watch)) < config.pause_share) * rng.uniform(*PAUSE_SECONDS, len(watch))
        entries = timeline(earliest, watch, pause, is_youtube, rng)
        write_export(folder / f"{name}.zip", form, entries)
        truth[name] = true_use(entries)
    use = np.log1p([own["minutes_per_day"] for own in truth.values()])
    noise = rng.normal(size=(2, len(use)))
    score = SURVEY_CORRELATION * (use - use.mean()) / (use.std() or 1) + (1 - SURVEY_CORRELATION**2) ** 0.5 * noise[0]
    answers = {"problem_use": (18 + 4 * score).round(), "sleep_hours": (7 + noise[1]).round(1)}
    pl.DataFrame({"user_id": list(truth), **answers}).write_csv(folder / "survey.csv")
    (folder / SYNTHETIC_TRUTH).write_text(json.dumps(truth, indent=1), encoding="utf-8")
    return pl.DataFrame([{"user_id": name, **own} for name, own in truth.items()])
