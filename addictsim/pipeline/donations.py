"""`audit` of personal exports: read them as a log of sessions, and add what a donation study needs to its results."""

import hashlib
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from addictsim.addiction.days import meaningless
from addictsim.addiction.donations import (
    DONATION_MEASURES,
    VIEW_LENGTH,
    Donation,
    associate,
    measure_days,
    measure_views,
)
from addictsim.addiction.findings import Audit, Writer
from addictsim.addiction.passes import audit_partitions
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError, Progress
from addictsim.logs import Log, LogFacts
from addictsim.logs.engine import Engine
from addictsim.logs.partitions import Partitions
from addictsim.logs.read import ReadConfig, column_name, parse_source
from addictsim.logs.read.conditions import parse_condition
from addictsim.logs.read.dropped_rows import LIGHT_USER, NOT_SELECTED
from addictsim.logs.read.files import locate
from addictsim.logs.read.formats import open_table
from addictsim.logs.read.reading import LogSource, Reading
from addictsim.logs.read.values import as_numbers
from addictsim.logs.sessions import SessionConfig
from addictsim.logs.sources.exports import DonationConfig, Problem
from addictsim.logs.sources.exports.participants import Participant, find_participants
from addictsim.logs.sources.exports.study import Donated, read_exports
from addictsim.logs.sources.exports.watch_time import LONGEST_GAP_SECONDS
from addictsim.pipeline.export import write_table
from addictsim.pipeline.options import Options
from addictsim.pipeline.results import UNUSABLE
from addictsim.pipeline.stages import Display
from addictsim.suggestions import SURELY, did_you_mean, nearest_each

MOST_SURVEY_COLUMNS = 20
"""Where none is named. Each further one widens every interval."""
_SURVEY_KEYS = ("user_id", "participant_id", "participant", "id")
_OF_A_LOG = {"video_id", "timestamp", "watch_seconds", "duration_seconds", "end"}
_NUMERIC_SHARE = 0.8
_OWN_COLUMNS = ("views", VIEW_LENGTH, "platform", "cut_seconds", "censored_share")


@dataclass(frozen=True)
class Exports:
    """Personal exports that have been read."""

    donated: Donated
    reading: Reading
    """Of their stretches of watching, as a log of sessions with the survey as its table of users."""
    survey: DonationConfig
    has_survey: bool
    is_personal: bool
    is_synthetic: bool
    cut_is_given: bool

    @classmethod
    def read(cls, source: LogSource, options: Options, display: Display) -> Exports | None:
        """None for an ordinary log. The participants who are left out are named on standard error, even when quiet."""
        config, survey = options.get(ReadConfig), options.get(DonationConfig)
        is_path = isinstance(source, str | Path) and _OF_A_LOG.isdisjoint(config.columns)
        if not (participants := find_participants(str(source), config.users) if is_path else []):
            if survey.survey:
                raise InputError(
                    "--survey is for a folder of personal exports. For a log, join users.parquet yourself."
                )
            return None
        cut_seconds = None if config.longest_gap_minutes is None else max(round(60 * config.longest_gap_minutes), 1)
        if cut_seconds and cut_seconds > LONGEST_GAP_SECONDS:
            raise InputError(f"For personal exports, --longest-gap-minutes is at most {LONGEST_GAP_SECONDS // 60}.")
        if any(parse_condition(text).column in _OF_A_LOG - {"timestamp"} for text in config.where):
            raise InputError("For personal exports, --where selects by timestamp, user_id, platform or the survey.")
        key = _survey_key(config, survey)
        with display.task("Read the exports") as progress:
            donated = read_exports(participants, options.get(SessionConfig).gap_minutes, cut_seconds, progress)
        _name_unusable(donated, participants)
        if "min_views" in config.model_fields_set:
            donated = _without_light(donated, config.min_views)
        rows = donated.stretches.join(donated.participants, "user_id", maintain_order="left")
        log = rows.select(pl.col.user_id.alias(key), "timestamp", "watch_seconds", "session_id", "platform")
        as_sessions = {
            "columns": config.columns | {"user_id": key, "video_id": "none"},
            "profile": ("platform", *config.profile),
        } | {"watch_from_gaps": False, "trust_units": True, "min_views": 1}
        reading = Reading.of(log, config.model_copy(update=as_sessions))
        is_synthetic = any(participant.is_synthetic for participant in participants[:1])
        return cls(
            donated, reading, survey, bool(config.users), len(participants) == 1, is_synthetic, bool(cut_seconds)
        )

    def settings(self, reading: Reading) -> dict[str, object]:
        """What the audit's stage records beside a log's settings. The fingerprint covers nothing but the histories."""
        others = sorted((name, problem.name) for name, problem in self.donated.unusable.items())
        state = reading.fingerprint, others, self.donated.dropped, self.donated.stretches["views"].sum()
        return {"donation": self.survey, "fingerprint": hashlib.sha256(repr(state).encode()).hexdigest()}

    def audit(
        self,
        out: Path,
        partitions: Partitions,
        drawn: Log,
        config: UtilityConfig,
        seed: int,
        engine: Engine,
        write: Writer,
        progress: Progress,
    ) -> tuple[Audit, Log]:
        """`audit_partitions`, with the study's findings, its columns of users.parquet, and who is left out."""
        marks = {"donated": True, "synthetic": self.is_synthetic, "dataset": "Donated watch histories"}
        facts = partitions.facts.model_copy(update=marks)
        partitions, drawn = replace(partitions, facts=facts), replace(drawn, facts=facts)
        users = measure_views(self.donated.stretches, pl.concat(partitions.map(engine, measure_days)))
        users = users.join(self.donated.participants, "user_id", maintain_order="left")
        users = users.drop(meaningless(drawn.views, facts, None), strict=False)
        donation = Donation.of(users, self.donated.unusable, self.is_personal, self.cut_is_given)
        if self.has_survey:
            profiles = pl.concat(partitions.map(engine, lambda _, log: log.profiles), how="diagonal")
            profiles = users.select("user_id").join(profiles, "user_id", how="left", maintain_order="left")
            donation = self._with_survey(donation, users, profiles)
        known = {name: own.estimate.mean for name, own in donation.reliability.items()}
        reliabilities = {f"{name}_reliability": pl.lit(known.get(name), pl.Float64) for name in DONATION_MEASURES}
        write = partial(_write_with, write, users.select("user_id", *_OWN_COLUMNS, **reliabilities))
        findings, sample = audit_partitions(partitions, drawn, config, seed, engine, write, progress)
        write_table(_unusable_table(self.donated.unusable), out / UNUSABLE)
        source = self._counted_in_views(findings.source, int(users["views"].sum()))
        counts = {"rows_read": source.rows_read, "views": source.views, "dropped": source.dropped}
        return findings.model_copy(update=counts | {"source": source, "donation": donation}), sample

    def _with_survey(self, donation: Donation, users: pl.DataFrame, profiles: pl.DataFrame) -> Donation:
        """A few words in a column of numbers, such as "prefer not to say", count as no answer."""
        numeric = {}
        for column in profiles.drop("user_id"):
            numbers = as_numbers(column).fill_null(as_numbers(column, "comma"))
            if numbers.count() and numbers.count() >= _NUMERIC_SHARE * column.count():
                numeric[column.name] = numbers.alias(column.name)
        mapped = {parse_source(name, text).column: name for name, text in self.reading.config.columns.items()}
        names = list(dict.fromkeys(mapped.get(own := column_name(name), own) for name in self.survey.survey))
        for name in names:
            if name not in numeric:
                raise InputError(
                    f"--survey {name} holds no numbers for these participants. Code its answers as numbers."
                )
        if not names and len(numeric) > MOST_SURVEY_COLUMNS:
            return donation.model_copy(update={"survey_columns_left_out": len(numeric)})
        measures = [users[name] for name in DONATION_MEASURES if name in users.columns]
        return donation.model_copy(update={"associations": associate([numeric[n] for n in names or numeric], measures)})

    def _counted_in_views(self, facts: LogFacts, views: int) -> LogFacts:
        """The audit has counted stretches, which mean nothing to the researcher."""
        unselected = int(self.donated.stretches["views"].sum()) - views
        dropped = self.donated.dropped | ({NOT_SELECTED: unselected} if unselected else {})
        changes = {"rows_read": views + sum(dropped.values()), "dropped": dropped}
        alerts = [alert for alert in facts.alerts if "merged" not in alert]
        return facts.model_copy(update=changes | {"alerts": alerts})


def _survey_key(config: ReadConfig, survey: DonationConfig) -> str:
    """The survey's column of ids. Its header is checked before the exports are read, which can take minutes."""
    if not config.users:
        if survey.survey:
            raise InputError("--survey names columns of the table that --users gives. Add --users FILE.")
        return "user_id"
    keys = [column_name(config.columns["user_id"])] if "user_id" in config.columns else _SURVEY_KEYS
    named = [column_name(name) for name in survey.survey]
    table = open_table(locate(config.users)[0], {*keys, *named}, config.encoding)
    if not (key := next((key for key in keys if key in table.columns), None)):
        near = nearest_each(keys[:1], table.columns, SURELY).get(keys[0], "SOURCE")
        raise InputError(f"{table.name} has no {keys[0]} column. Name its column of ids: --column user_id={near}.")
    for name in named:
        if name not in table.columns:
            raise InputError(
                f"--survey {name}: {table.name} has no such column.{did_you_mean(name, table.columns)} "
                f"It has {', '.join(table.columns[:30])}."
            )
    return key


def _name_unusable(donated: Donated, participants: list[Participant]) -> None:
    """Stops if nobody is left."""
    problems = Counter(donated.unusable.values())
    if len(participants) == 1 and problems:
        (problem,) = problems
        raise InputError(f"The export cannot be used: {problem.cause}. {problem.fix}")
    for problem in problems:
        # A participant chose the name, so it must not reach the terminal as a control sequence.
        names = [repr(name)[1:-1] for name, own in donated.unusable.items() if own is problem]
        print(f"Left out, as {problem.cause}: {', '.join(names)}. {problem.fix}", file=sys.stderr)
    if donated.participants.is_empty():
        problem, count = problems.most_common(1)[0]
        raise InputError(
            f"None of the {len(participants):,} exports can be used. In {count:,}, {problem.cause}. {problem.fix}"
        )


def _without_light(donated: Donated, least: int) -> Donated:
    kept = donated.stretches.filter(pl.col.views.sum().over("user_id") >= least)
    if kept.is_empty():
        raise InputError(f"No participant has {least:,} views. Lower --min-views.")
    lost = int(donated.stretches["views"].sum()) - int(kept["views"].sum())
    return replace(donated, stretches=kept, dropped=donated.dropped | {f"{LIGHT_USER} {least} views": lost})


def _unusable_table(unusable: dict[str, Problem]) -> pl.DataFrame:
    rows = [(name, problem.cause, problem.fix) for name, problem in unusable.items()]
    return pl.DataFrame(rows, dict.fromkeys(("user_id", "cause", "fix"), pl.String), orient="row")


def _write_with(write: Writer, columns: pl.DataFrame, table: str, part: int, rows: pl.DataFrame) -> None:
    if table == "users":
        # The audit has counted stretches as views.
        rows = rows.drop("views").join(columns, "user_id", how="left", maintain_order="left")
    write(table, part, rows)
