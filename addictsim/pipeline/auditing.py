"""addictsim audit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from addictsim.addiction.findings import Audit, describe
from addictsim.addiction.scoring import click_auc, score_whole
from addictsim.addiction.streaming import audit_partitions
from addictsim.addiction.utility import UtilityConfig
from addictsim.basics import Mapper, Progress, in_threads
from addictsim.logs.config import ReadConfig
from addictsim.logs.partitions import partition_log
from addictsim.logs.reading import LogSource, Reading
from addictsim.logs.sampling import SampleConfig, recode, thin
from addictsim.logs.sessions import SessionConfig, with_sessions
from addictsim.logs.table import Log
from addictsim.pipeline.options import Execution, General, Options
from addictsim.pipeline.runs import SAMPLE_FILES, Run
from addictsim.pipeline.stages import Work, working

_HASH_HERE_BYTES = 8 << 30
_PASSES = 7


def audit(log: LogSource, out: str | Path, **settings: Any) -> Run:
    """Test a log for carry-over, fit the addiction model, and write the report."""
    options = Options("audit", settings)
    with working(out, options) as work:
        audit_stage(work, log, options)
    return work.run


def audit_stage(work: Work, source: LogSource, options: Options) -> None:
    general, config, sampling = options.get(General), options.get(ReadConfig), options.get(SampleConfig)
    sessions, utility, count = options.get(SessionConfig), options.get(UtilityConfig), options.get(Execution).partitions
    reading, limit = Reading.of(source, config), sampling.sample_views
    mapper = work.mapper(reading.rows)
    reading = reading.hashed(
        mapper if sum(f.size_bytes for f in reading.inputs.files) > _HASH_HERE_BYTES else in_threads
    )

    def write(out: Path, progress: Progress) -> None:
        # For text the number of rows is a guess, so a log that seems only a little too large is given a try.
        if not (count or work.on_ray(reading.rows)) and reading.rows <= 1.5 * limit and (log := reading.whole(limit)):
            findings = _audit_whole(replace(log, views=with_sessions(log.views, sessions)), utility, general.seed, out)
        else:
            watched = _reporting(mapper, progress)
            with work.folder.spill() as shelf:
                partitions = partition_log(reading, sessions, shelf, watched, count, limit)
                log = partitions.sample(limit)
                if partitions.facts.views <= limit:
                    findings = _audit_whole(log, utility, general.seed, out)
                else:
                    findings, log = audit_partitions(partitions, log, utility, general.seed, watched, work.folder.parts)
                    _write_sample(log, out)
        (out / "audit.json").write_text(findings.model_dump_json(indent=1), encoding="utf-8")

    # A side table counts by its content, which the fingerprint covers. Its folder is nobody's business.
    by_name = {side: Path(path).name for side in ("users", "videos") if (path := getattr(config, side))}
    settings = {"general": general, "reading": config.model_copy(update=by_name), "sessions": sessions}
    settings |= {"utility": utility, "sampling": sampling}
    work.stage("audit", "Audit the log", write, settings | {"fingerprint": reading.fingerprint})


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
