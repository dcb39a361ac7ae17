"""addictsim audit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.addiction.findings import Audit, describe
from addictsim.addiction.scoring import click_auc, score_whole
from addictsim.addiction.streaming import audit_partitions
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Mapper, Progress, Settings, in_threads
from addictsim.logs.config import ReadConfig
from addictsim.logs.partitions import partition_log
from addictsim.logs.reading import LogSource, Reading
from addictsim.logs.sampling import SampleConfig, recode, thin
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.logs.table import Log
from addictsim.pipeline.options import Execution, General, Options, stored_config, with_settings
from addictsim.pipeline.results import SAMPLE_FILES, Run
from addictsim.pipeline.stages import Work, working

_HASH_HERE_BYTES = 8 << 30
_PASSES = 5
_CONFIGS: dict[str, type[Settings]] = {
    "general": General,
    "reading": ReadConfig,
    "sessions": SessionConfig,
    "utility": UtilityConfig,
    "sampling": SampleConfig,
}


@with_settings
def audit(log: LogSource, out: str | Path, **settings: Any) -> Run:
    """Test a log for carry-over, fit the addiction model, and write the report."""
    options = Options("audit", settings)
    with working(out, options) as work:
        audit_stage(work, log, options)
    return work.run


def audit_stage(work: Work, source: LogSource, options: Options) -> None:
    """Audit a log, unless the run has its audit from the same settings and method."""
    config = options.get(ReadConfig)
    reading = Reading.of(source, config)
    large = sum(f.size_bytes for f in reading.inputs.files) > _HASH_HERE_BYTES
    reading = reading.hashed(work.mapper(reading.rows) if large else in_threads)
    # A side table counts by its content, which the fingerprint covers. Its folder is nobody's business.
    by_name = {side: Path(path).name for side in ("users", "videos") if (path := getattr(config, side))}
    settings: dict[str, Any] = {key: options.get(own) for key, own in _CONFIGS.items()}
    settings |= {"reading": config.model_copy(update=by_name), "fingerprint": reading.fingerprint}
    # The same bytes are the same log, under other file names or another release's fingerprint.
    earlier = work.run.audit.source.inputs if work.folder.finished("audit") else []
    same_log = bool(earlier) and sorted(f.sha256 for f in earlier) == sorted(f.sha256 for f in reading.records)
    _stage(work, "Audit the log", reading, settings, options.get(Execution).partitions, same_log)


def audit_stored_views(work: Work, options: Options) -> None:
    """Redo an outdated audit without the log, with the settings that it had."""
    if "audit" not in work.folder.outdated():
        return
    run = work.run
    stored = run.stage("audit").settings
    settings: dict[str, Any] = stored | {key: stored_config(own, stored.get(key, {})) for key, own in _CONFIGS.items()}
    reading = Reading.of_run(
        run.dataset("views"), pl.DataFrame(run.dataset("profiles").to_table()), run.audit.source, settings["reading"]
    )
    partitions = options.get(Execution).partitions
    _stage(work, "Redo the outdated audit", reading, settings | {"from_stored_views": True}, partitions, True)


def _stage(
    work: Work, title: str, reading: Reading, settings: dict[str, Any], count: int | None, same_log: bool
) -> None:
    general, sessions, utility = settings["general"], settings["sessions"], settings["utility"]
    limit, mapper = settings["sampling"].sample_views, work.mapper(reading.rows)

    def write(out: Path, progress: Progress) -> None:
        # For text the number of rows is a guess, so a log that seems only a little too large is given a try.
        if not (count or work.on_ray(reading.rows)) and reading.rows <= 1.5 * limit and (log := reading.whole(limit)):
            findings = _audit_whole(replace(log, views=with_sessions(log.views, sessions)), utility, general.seed, out)
        else:
            watched = _reporting(mapper, progress)
            with work.folder.spill() as storage:
                partitions = partition_log(reading, sessions, storage, watched, count, limit)
                log = partitions.sample(limit)
                if partitions.facts.views <= limit:
                    findings = _audit_whole(log, utility, general.seed, out)
                else:
                    findings, log = audit_partitions(partitions, log, utility, general.seed, watched, work.folder.parts)
                    _write_sample(log, out)
        (out / "audit.json").write_text(findings.model_dump_json(indent=1), encoding="utf-8")

    ignore = ["from_stored_views", "fingerprint"] if same_log else ["from_stored_views"]
    work.stage("audit", title, write, settings, ignore=ignore)


def _audit_whole(log: Log, utility: UtilityConfig, seed: int, out: Path) -> Audit:
    log = score_whole(log, utility, seed)
    findings, users = describe(log, utility, click_auc(log.views), seed)
    for name, table in (("users", users), ("views", log.views), ("profiles", log.profiles)):
        table.write_parquet(out / f"{name}.parquet", compression="lz4")
    if len(thinned := thin(log.views)) < len(log.views):
        _write_sample(recode([replace(log, views=thinned)]), out)
    return findings


def _write_sample(log: Log, out: Path) -> None:
    for name, table in zip(SAMPLE_FILES, (log.views, log.profiles), strict=True):
        table.write_parquet(out / name, compression="lz4", mkdir=True)


def _reporting(mapper: Mapper, progress: Progress) -> Mapper:
    """Each call counts as one of the audit's passes."""
    passes = iter(range(_PASSES))

    def watched(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        before = next(passes)
        for done, result in enumerate(mapper(function, items), 1):
            progress(1000 * before + 1000 * done // len(items), 1000 * _PASSES)
            yield result

    return watched
