"""A log before its rows are read, and the facts about it afterwards."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from addictsim.basics import InputError, Mapper, in_threads
from addictsim.logs import InputFile, Join, LogFacts
from addictsim.logs.engine import PLACE
from addictsim.logs.read import NAMES, ReadConfig
from addictsim.logs.read.cleaning import Conventions
from addictsim.logs.read.conditions import parse_condition
from addictsim.logs.read.dropped_rows import LIGHT_USER, LOGGED_OUT, NO_USER, NOT_SELECTED, SHARED_ID, Account
from addictsim.logs.read.files import file_record, readable
from addictsim.logs.read.formats import CHUNK_ROWS, InputTable, Piece, frame_table
from addictsim.logs.read.inputs import Inputs, Lookup, Side, find_inputs
from addictsim.logs.read.measures import check_mixed_units
from addictsim.logs.sources import Dataset
from addictsim.stats import add

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyarrow import dataset as arrow

type LogSource = "str | Path | pl.DataFrame | pd.DataFrame | pa.Table | InputTable"

MAX_ROWS = 20_000_000_000


@dataclass(frozen=True)
class Reading:
    """A log of which only the headers have been parsed."""

    inputs: Inputs
    config: ReadConfig
    """With what the data set implies."""
    records: list[InputFile]

    @classmethod
    def of(cls, source: LogSource, config: ReadConfig) -> Reading:
        """Every mistake that the headers show raises `InputError`."""
        for text in config.where:
            parse_condition(text)
        inputs = find_inputs(source, config)
        dataset = inputs.dataset
        from_gaps = config.watch_from_gaps or (dataset.watch_from_gaps and "watch_seconds" not in config.columns)
        implied: dict[str, object] = {"timezone": config.timezone or dataset.timezone, "watch_from_gaps": from_gaps}
        if "video_id" not in inputs.sources and not from_gaps and "min_views" not in config.model_fields_set:
            implied["min_views"] = 1
        reading = cls(inputs, config.model_copy(update=implied), [])
        if reading.rows > MAX_ROWS:
            raise InputError(f"The log has about {reading.rows:,} rows, over {MAX_ROWS:,}. Give a shorter period.")
        return reading

    @classmethod
    def of_run(
        cls,
        views: arrow.Dataset,
        profiles: pl.DataFrame,
        facts: LogFacts,
        config: ReadConfig | None = None,
        light: arrow.Dataset | None = None,
    ) -> Reading:
        """The views that a run holds, to be cleaned again. `config` is what the log itself was read with.

        `light` holds the views of the users who had too few, which are then dropped and counted anew.
        """
        scored_here = facts.has_videos and not views.head(1, columns=["own_score"])["own_score"][0].as_py()
        derived = {"click"} if facts.click_derived else set()
        names = [
            n
            for n in views.schema.names
            if n in NAMES and n not in derived and not (scored_here and n == "click_score")
        ]
        names += [name for name in views.schema.names if name == "utc_offset_minutes"]
        fragments = list(views.get_fragments())
        if light is not None:
            fragments += light.get_fragments()
            dropped = {reason: rows for reason, rows in facts.dropped.items() if not reason.startswith(LIGHT_USER)}
            facts = facts.model_copy(update={"dropped": dropped})
        pieces = [Piece(part.count_rows(), partial(_stored_rows, part, names, facts)) for part in fragments]
        if "age" in profiles.columns:
            profiles = profiles.with_columns(pl.col.age.replace(0, 17))  # how "under 18" was once stored
        kept = (config or ReadConfig()).model_dump(include={"min_views", "trust_units", "repeated_rows"})
        if not facts.has_videos:
            kept |= {"columns": {"video_id": "none"}} | ({"min_views": 1} if light is None else {})
        config = ReadConfig(**kept, timezone=facts.timezone, watch_from_gaps=facts.watch_from_gaps)
        inputs = find_inputs(pl.DataFrame(views.head(1, columns=names)), config)
        dataset = Dataset(facts.dataset, sampled_unless=() if facts.sampled_feed else ("",))
        parts, side = (
            [InputTable("the run", dict.fromkeys(names, pl.String()), pieces)],
            Side("user_id", [frame_table(profiles)], "user_id"),
        )
        return cls(replace(inputs, dataset=dataset, parts=parts, sides=[side], earlier=facts), config, facts.inputs)

    def hashed(self, mapper: Mapper = in_threads) -> Reading:
        """With a record of each file."""
        if self.inputs.earlier:
            return self
        records = list(mapper(file_record, self.inputs.files))
        if not self.inputs.parts[0].file:
            digest, size = hashlib.sha256(str(pl.Schema(self.inputs.parts[0].types)).encode()), 0
            for hashes, own_size in mapper(_row_hashes, self.pieces):
                digest.update(hashes)
                size += own_size
            records.insert(0, InputFile(name="DataFrame", size_bytes=size, sha256=digest.hexdigest()))
        return replace(self, records=records)

    @property
    def fingerprint(self) -> str:
        """A hash of all that would be read."""
        parts = [record.model_dump_json() for record in self.records] + [str(f.partitions) for f in self.inputs.files]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()

    @property
    def pieces(self) -> list[Piece]:
        """Of all the log's files, in order."""
        return [piece for part in self.inputs.parts for piece in part.pieces]

    @property
    def rows(self) -> int:
        """About how many the log has."""
        return sum(piece.rows for piece in self.pieces)

    def lookups(self) -> list[Lookup]:
        """Read the side tables."""
        return [Lookup.read(side) for side in self.inputs.sides]

    def facts(self, account: Account, lookups: list[Lookup], conventions: Conventions) -> LogFacts:
        """From the account of all rows. Stops where that shows the log to be unusable."""
        inputs, dataset = self.inputs, self.inputs.dataset
        ends = pairwise(accumulate((len(part.pieces) for part in inputs.parts), initial=0))
        files = [(part.name, range(*pieces)) for part, pieces in zip(inputs.parts, ends, strict=True)]
        check_mixed_units(account, files, inputs.sources)
        account.stop_if_unusable()
        account.stop_if_empty()
        notes, alerts, joins = [*dataset.notes, *account.sentences()], account.alerting_sentences(), []
        if inputs.unread:
            notes.append(
                f"Tables that were found, but not read as they are no part of this log: {len(inputs.unread):,}."
            )
        duration = inputs.sources["duration_seconds"].column if "duration_seconds" in inputs.sources else None
        for lookup, joined in zip(lookups, account.joined, strict=True):
            gives_durations = duration in lookup.rows.column_names and duration not in inputs.parts[0].columns
            alerts += lookup.check_match(joined, account.views, gives_durations)
            joins.append(Join(table=lookup.label, views_joined=joined, views=account.views))
        conditions = zip(map(parse_condition, self.config.where), account.holders, strict=True)
        facts = LogFacts(
            dataset=dataset.name,
            synthetic=account.synthetic,
            inputs=[record.model_copy(update={"name": f"file {k}"}) for k, record in enumerate(self.records, 1)],
            rows_read=account.rows_read,
            dropped=account.losses,
            joins=joins,
            timezone=self.config.timezone,
            own_zones=(conventions.zones.column or conventions.zones.offsets) and not conventions.relative_clock,
            lost_share=account.share_lost(set(account.fixes) - {NO_USER}),
            anonymous_share=account.share_lost({NO_USER, LOGGED_OUT, SHARED_ID}),
            relative_clock=bool(conventions.relative_clock),
            sampled_feed=not any(whole in name.lower() for whole in dataset.sampled_unless for name, _ in files),
            has_videos="video_id" in inputs.sources,
            click_derived="video_id" in inputs.sources and not account.filled.get("click"),
            watch_from_gaps=self.config.watch_from_gaps,
            notes=notes,
            alerts=alerts,
            filters=[one.described(holders, inputs.sources["user_id"].column) for one, holders in conditions],
        )
        return _continued(inputs.earlier, facts) if inputs.earlier else facts


def _row_hashes(piece: Piece) -> tuple[bytes, int]:
    """With the size of the rows."""
    frames = [rows for rows, _ in piece.chunks(None)]
    hashes = b"".join(rows.hash_rows().to_numpy().tobytes() for rows in frames)
    return hashes, sum(int(rows.estimated_size()) for rows in frames)


def _continued(earlier: LogFacts, again: LogFacts) -> LogFacts:
    """The facts of a run's views that were cleaned again, as an account of the log that they came from."""
    faults = [reason for reason in earlier.dropped if reason.startswith(("a ", "an ", "no ", "wrong"))]
    fixes = {reason: "" for reason in faults if "next event" not in reason}
    account = Account(earlier.rows_read, add(earlier.dropped, again.dropped), fixes)
    filters = earlier.filters or ["an earlier condition" for reason in earlier.dropped if reason == NOT_SELECTED]
    own = [alert for alert in again.alerts if "dropped" not in alert and "merged" not in alert]
    own += [alert for alert in earlier.alerts if "left running" in alert]
    changes = {
        "synthetic": earlier.synthetic,
        "donated": earlier.donated,
        "rows_read": account.rows_read,
        "dropped": account.losses,
        "joins": [],
        "lost_share": account.share_lost(set(fixes) - {NO_USER, LOGGED_OUT, SHARED_ID}),
        "anonymous_share": account.share_lost({NO_USER, LOGGED_OUT, SHARED_ID}),
        "alerts": account.alerting_sentences() + own,
        "filters": filters,
    }
    return again.model_copy(update=changes)


def _stored_rows(
    part: arrow.Fragment, names: list[str], facts: LogFacts, _wanted: object
) -> Iterator[tuple[pl.DataFrame, int]]:
    for batch in part.to_batches(columns=names, batch_size=CHUNK_ROWS):
        rows = pl.DataFrame(batch)
        if facts.own_zones:
            rows = rows.with_columns(timezone=pl.col.utc_offset_minutes / 60).drop("utc_offset_minutes")
        yield rows, 0


def prepared(inputs: Inputs, number: int, piece: Piece) -> Iterator[pl.DataFrame]:
    """Chunks of a piece's rows, with a public data set's peculiarities undone.

    Their `PLACE` has the piece's number in its high 32 bits. A row that did not fit its header is blank, and has its
    place negated.
    """
    dataset, first = inputs.dataset, (number << 32) + 1
    for rows, ragged in piece.chunks(None):
        if dataset.prepare and len(rows):
            with readable(inputs.parts[0].name, f"It has the columns of {dataset.name}, but not their published form."):
                rows = dataset.prepare(rows)
        place = pl.int_range(first, first + len(rows) + ragged, eager=True).alias(PLACE)
        if ragged:
            rows, place = pl.concat([rows, rows.clear(ragged)]), pl.concat([place[: len(rows)], -place[len(rows) :]])
        first += len(place)
        if len(rows):
            yield rows.with_columns(place)
