"""addictsim audit."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.addiction.findings import Writer
from addictsim.addiction.passes import audit_partitions
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import InputError, Mapper, Progress, Settings, in_threads
from addictsim.logs import Log
from addictsim.logs.engine import LocalEngine
from addictsim.logs.keys import write_part
from addictsim.logs.partitions import LIGHT, Partitions, SampleConfig, partition_count, recode, thin
from addictsim.logs.read import ReadConfig
from addictsim.logs.read.reading import LogSource, Reading
from addictsim.logs.sessions import SessionConfig
from addictsim.pipeline.donations import Exports
from addictsim.pipeline.options import Execution, General, Options, stored_config, with_settings
from addictsim.pipeline.results import Run
from addictsim.pipeline.run_tables import SAMPLE_FILES
from addictsim.pipeline.stages import Work, working

_HASH_HERE_BYTES = 8 << 30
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
    mapper: Mapper = in_threads
    if is_dataset := type(source).__module__.startswith("ray.data"):
        from addictsim.distributed.data import dataset_table

        source = dataset_table(source)  # type: ignore[arg-type]
    exports = Exports.read(source, options, work.display)
    reading = exports.reading if exports else Reading.of(source, config)
    if work.on_ray(reading.rows) and (is_dataset or sum(f.size_bytes for f in reading.inputs.files) > _HASH_HERE_BYTES):
        from addictsim.distributed.data import map_on_ray

        work.connect()
        mapper = map_on_ray
    reading = reading.hashed(mapper)
    # A side table counts by its content, which the fingerprint covers. Its folder is nobody's business.
    by_name = {side: Path(path).name for side in ("users", "videos") if (path := getattr(config, side))}
    settings: dict[str, Any] = {key: options.get(own) for key, own in _CONFIGS.items()}
    settings |= {"reading": config.model_copy(update=by_name), "fingerprint": reading.fingerprint}
    if exports:
        settings |= exports.settings(reading)
    # The same bytes are the same log, under other file names or another release's fingerprint.
    earlier = work.run.audit.source.inputs if work.folder.finished("audit") else []
    same_log = bool(earlier) and sorted(f.sha256 for f in earlier) == sorted(f.sha256 for f in reading.records)
    _stage(work, "Audit the log", reading, settings, options.get(Execution).partitions, same_log, exports)


def audit_stored_views(work: Work, options: Options) -> None:
    """Redo an outdated audit without the log, with the settings that it had."""
    if "audit" not in work.folder.outdated():
        return
    run = work.run
    if run.audit.donation:
        raise InputError("The run keeps too little of personal exports to redo its audit: audit the exports again.")
    stored = run.stage("audit").settings
    settings: dict[str, Any] = stored | {key: stored_config(own, stored.get(key, {})) for key, own in _CONFIGS.items()}
    profiles, light = pl.DataFrame(run.dataset("profiles").to_table()), None
    if run.has_table("light_views"):
        profiles = pl.concat([profiles, pl.DataFrame(run.dataset("light_profiles").to_table())], how="diagonal")
        light = run.dataset("light_views")
    reading = Reading.of_run(run.dataset("views"), profiles, run.audit.source, settings["reading"], light)
    partitions = options.get(Execution).partitions
    _stage(work, "Redo the outdated audit", reading, settings | {"from_stored_views": True}, partitions, True)


def _stage(
    work: Work,
    title: str,
    reading: Reading,
    settings: dict[str, Any],
    count: int | None,
    same_log: bool,
    exports: Exports | None = None,
) -> None:
    general, sessions, utility = settings["general"], settings["sessions"], settings["utility"]
    limit = settings["sampling"].sample_views
    count = count or partition_count(reading.rows, max(limit, SampleConfig().sample_views))

    def write(out: Path, progress: Progress) -> None:
        with work.engine(reading.rows, count) as (engine, scratch):
            partitions = Partitions.read(reading, sessions, engine, scratch, count, limit)
            drawn, tables = partitions.sample(limit), partial(write_part, work.folder.parts, count)
            light = partitions.light
            if partitions.facts.views <= limit:  # then the sample is the log, and it is here already
                partitions, engine, tables = Partitions.of(drawn), LocalEngine(), partial(_write_whole, out)
                light = light and Partitions.of(light.sample(limit))
            if light:
                list(light.map(engine, partial(_write_light, tables)))
            audit_all = partial(exports.audit, out) if exports else audit_partitions
            findings, sample = audit_all(partitions, drawn, utility, general.seed, engine, tables, progress)
        if partitions.facts.views > limit:
            _write_sample(sample, out)
        elif len(thinned := thin(sample.views)) < len(sample.views):
            _write_sample(recode([replace(sample, views=thinned)]), out)
        (out / "audit.json").write_text(findings.model_dump_json(indent=1), encoding="utf-8")

    ignore = ["from_stored_views", "fingerprint"] if same_log else ["from_stored_views"]
    work.stage("audit", title, write, settings, ignore=ignore)


def _write_whole(out: Path, table: str, _part: int, rows: pl.DataFrame) -> None:
    """A small log's tables are single files. Its videos are looked up in its views."""
    if table != "videos":
        rows.write_parquet(out / f"{table}.parquet", compression="lz4")


def _write_light(write: Writer, part: int, log: Log) -> None:
    """The audit leaves out users with too few views, but an experiment must count them."""
    write(f"{LIGHT}views", part, log.views)
    write(f"{LIGHT}profiles", part, log.profiles)


def _write_sample(log: Log, out: Path) -> None:
    for name, table in zip(SAMPLE_FILES, (log.views, log.profiles), strict=True):
        table.write_parquet(out / name, compression="lz4", mkdir=True)
