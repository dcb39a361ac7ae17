"""How to read a log. Kept free of Polars, so that the command line starts at once."""

from typing import Literal

from pydantic import Field

from addictsim.basics import Settings


class ReadConfig(Settings):
    columns: dict[str, str] = Field(default_factory=dict)
    """Our column names mapped to the log's, as NAME=SOURCE[:UNIT]. A unit is ns, us, ms, s, min or h."""
    profile: tuple[str, ...] = ()
    """More columns of the log that describe the user."""
    users: str | None = None
    """A table with one row per user. All its columns are profile columns."""
    videos: str | None = None
    """A table with one row per video, for durations, categories and titles."""
    timezone: str | None = None
    """The users' time zone, such as Asia/Shanghai or UTC+8. Times written without an offset are read in it."""
    where: tuple[str, ...] = ()
    """Keep only the rows that meet every condition, such as "surface=1", "timestamp>=2024-03-01" or "category in a,b"."""
    watch_from_gaps: bool = False
    """Take the gap to the user's next event as the watch time."""
    min_views: int = Field(5, ge=1)
    """Users with fewer usable views are dropped."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 01/02/2024 starts with the day (dmy) or the month (mdy). Needed only where the dates do not show it."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark. Needed only where the numbers do not show it, as when all look like 1,234."""
    encoding: str = "utf-8"
    """The encoding of CSV files, such as gb18030, cp1252 or utf-16."""
