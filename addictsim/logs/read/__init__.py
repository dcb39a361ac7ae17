"""From any source to clean views: files, formats, values, times, joins and dropped rows. Here are the settings."""

import codecs
import re
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple
from zoneinfo import available_timezones

from pydantic import Field, field_validator

from addictsim.basics import InputError, Settings
from addictsim.suggestions import did_you_mean

REQUIRED = ("user_id", "video_id", "timestamp", "watch_seconds", "duration_seconds")
ARM = "experiment_arm"
LABELS = ("category", "title", "tags", "creator", "surface", "session_id", ARM)
ATTRIBUTES = ("gender", "age", "residence", "income")
OF_VIEWS = (
    "duration_seconds",
    "click",
    "click_score",
    "rank_score",
    "category",
    "title",
    "tags",
    "creator",
    "surface",
    "randomised",
)
"""What a log without videos has no use for."""
NAMES = (*REQUIRED, "end", "click", "click_score", "rank_score", *LABELS, "randomised", "timezone", *ATTRIBUTES)

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_UNITS = dict.fromkeys(("timestamp", "end"), (*NANOSECONDS, "utc", "excel"))
_UNITS |= dict.fromkeys(("watch_seconds", "duration_seconds"), (*NANOSECONDS,))
_DECLARED_TYPE = re.compile(
    r"(?i):\s*((token|float|double|long|(big)?int|integer|str|string|bool|boolean)(\d\d)?(_seq)?)\s*(?=:|$)"
)
"""Headers such as RecBole's `user_id:token` declare one."""


class Source(NamedTuple):
    """The column of the log that holds one of ours."""

    column: str
    unit: str | None = None


def column_name(written: str) -> str:
    """One spelling for `User ID`, `userId`, `user.id`, `user_id:token` and `user_id`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", _DECLARED_TYPE.sub("", written))
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


@cache
def zone_name(written: str) -> str | None:
    """The tz database's spelling of a zone's name, if it has that zone."""
    return _zone_names().get(written.lower().replace(" ", "_"))


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def parse_source(name: str, text: str) -> Source:
    """Read SOURCE[:UNIT]. Only times have units, so another column's name may hold a colon."""
    if name not in NAMES:
        raise InputError(
            f"--column {name}: the name must be one of {', '.join(NAMES)}. For others use --profile."
            + did_you_mean(name, NAMES)
        )
    text = _DECLARED_TYPE.sub("", text)
    if name not in _UNITS or ":" not in text:
        return Source(column_name(text))
    column, _, unit = text.rpartition(":")
    if (unit := unit.strip().lower()) not in _UNITS[name]:
        raise InputError(f"--column {name}={text}: the unit must be one of {', '.join(_UNITS[name])}.")
    return Source(column_name(column), unit)


class ReadConfig(Settings):
    """Which columns hold what, and which rows count."""

    columns: dict[str, str] = Field(default_factory=dict)
    """Say which of your columns holds one of ours, as in user_id=member or watch_seconds=played:ms. The unit is ns, us,
    ms, s, min or h. NAME=none leaves a column out. With video_id=none, rows are whole sessions. end=SOURCE gives the
    time at which a row ends, in place of watch_seconds."""
    profile: tuple[str, ...] = ()
    """More columns of the log that describe the user."""
    users: str | None = None
    """A table with one row per user. All its columns are profile columns."""
    videos: str | None = None
    """A table with one row per video, for durations, categories, titles and tags."""
    timezone: str | None = None
    """The time zone, such as Asia/Shanghai or UTC+8, of users and of times that have none in the log."""
    where: tuple[str, ...] = ()
    """Keep the rows that meet every condition, such as "surface=1", "timestamp>=2024-03-01" or "category in a,b"."""
    watch_from_gaps: bool = False
    """Take the gap to the user's next event as the watch time."""
    longest_gap_minutes: float | None = Field(None, gt=0)
    """With --watch-from-gaps, a longer gap is a pause and gives no watch time. By default estimated from the gaps."""
    repeated_rows: Literal["cumulative", "increments", "separate"] | None = None
    """What the watch times in consecutive rows of one user and video are. Needed only where the log does not show."""
    min_views: int = Field(5, ge=1)
    """Users with fewer usable views are dropped. In a log of whole sessions the default is 1."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    """The order of day, month and year in 01/02/24. Needed only where the dates do not show it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. Needed only where the numbers do not show it, as when all look like 1,234."""
    encoding: str = "utf-8"
    """The encoding of CSV files, such as gb18030, cp1252 or utf-16."""
    trust_units: bool = False
    """Accept watch times and durations that are implausible for short videos."""

    @field_validator("columns")
    @classmethod
    def _known_columns(cls, columns: dict[str, str]) -> dict[str, str]:
        for name, text in columns.items():
            parse_source(name, text)
        return columns

    @field_validator("users", "videos", mode="before")
    @classmethod
    def _path_as_text(cls, path: object) -> object:
        return str(path) if isinstance(path, Path) else path

    @field_validator("timezone")
    @classmethod
    def _iana_name(cls, zone: str | None) -> str | None:
        if zone is None:
            return None
        offset = re.fullmatch(r"(?i)(?:utc|gmt)?([+-]\d\d?)(?::?00)?", zone)
        # The signs of the Etc zones are the reverse of the usual ones.
        wanted = f"Etc/GMT{-int(offset[1]):+d}" if offset else zone
        if name := zone_name(wanted):
            return name
        raise InputError(f"--timezone {zone} is not known. Give a name such as Asia/Kolkata, or whole hours: UTC+8.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding} is not known. Try utf-8, gb18030, cp1252 or utf-16.") from None
        return codecs.lookup(encoding).name
