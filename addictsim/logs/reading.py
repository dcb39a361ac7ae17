"""From a file, glob, folder or DataFrame to a `Log`."""

import hashlib
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import InputError
from addictsim.logs.config import ReadConfig
from addictsim.logs.table import InputFile, Log, LogFacts


def _files(source: str | Path) -> list[Path]:
    path = Path(source)
    if not path.exists():
        raise InputError(f"{source} does not exist. Give a file, a glob or a folder.")
    files = [p for p in sorted(path.iterdir()) if p.suffix in (".csv", ".parquet")] if path.is_dir() else [path]
    return [p for p in files if "features" not in p.name]


def _record(path: Path) -> InputFile:
    return InputFile(
        name=path.name, size_bytes=path.stat().st_size, sha256=hashlib.sha256(path.read_bytes()).hexdigest()
    )


def fingerprint(source: Any, config: ReadConfig) -> str:
    if isinstance(source, str | Path):
        return hashlib.sha256("".join(_record(p).sha256 for p in _files(source)).encode()).hexdigest()
    return hashlib.sha256(pl.DataFrame(source).hash_rows().to_numpy()).hexdigest()


def read_log(source: Any, config: ReadConfig) -> Log:
    files = _files(source) if isinstance(source, str | Path) else []
    frames = [pl.read_csv(p, try_parse_dates=True) if p.suffix == ".csv" else pl.read_parquet(p) for p in files]
    rows = pl.concat(frames) if files else pl.DataFrame(source)
    facts: dict[str, Any] = {"rows_read": len(rows), "synthetic": "synthetic" in rows.columns}
    dropped = {"duplicate": len(rows) - len(rows := rows.unique(maintain_order=True))}
    if "time_ms" in rows.columns:
        segmm = "playing_time" in rows.columns
        facts |= {"dataset": "SegMM" if segmm else "KuaiRand", "relative_clock": segmm, "sampled_feed": not segmm}
        rows = rows.with_columns(
            timestamp=pl.from_epoch("time_ms", "ms"),
            watch_seconds=pl.col("playing_time" if segmm else "play_time_ms") / 1000,
            duration_seconds=pl.when(pl.col.duration_ms > 0).then(pl.col.duration_ms / 1000),
        )
        if not segmm:
            videos = pl.read_csv(
                next(files[0].parent.glob("video_features_basic*")), schema_overrides={"tag": pl.String}
            )
            rows = rows.join(videos.select("video_id", "tag"), on="video_id", how="left", maintain_order="left")
            rows = rows.with_columns(click="is_click", surface="tab", category=pl.col.tag.str.extract(r"(\d+)"))
    if "click" not in rows.columns:
        facts["click_derived"] = True
        watch = pl.col.watch_seconds
        rows = rows.with_columns(click=(watch > 7) | (watch >= pl.col.duration_seconds).fill_null(False))
    dropped["too few views"] = len(rows) - len(rows := rows.filter(pl.len().over("user_id") >= config.min_views))
    rows = rows.with_columns(pl.col("user_id", "video_id").cast(pl.String))
    types = {"click_score": pl.Float64, "randomised": pl.Boolean} | dict.fromkeys(
        ("category", "title", "surface", "session_id"), pl.String
    )
    views = rows.select(
        (pl.col.user_id.rank("dense") - 1).cast(pl.Int32).alias("user"),
        (pl.col.video_id.rank("dense") - 1).cast(pl.Int32).alias("video"),
        "user_id",
        "video_id",
        pl.col.timestamp.cast(pl.Datetime("us", "UTC")),
        pl.col("watch_seconds", "duration_seconds").cast(pl.Float64),
        pl.col.click.cast(pl.Boolean),
        *(pl.col(name).cast(dtype) for name, dtype in types.items() if name in rows.columns),
    )
    named = [name for name in ("gender", "age", "residence", "income") if name in rows.columns]
    profiles = rows.select("user_id", *named).unique("user_id").sort("user_id")
    profiles = profiles.with_columns(pl.selectors.numeric().cast(pl.Float64))
    return Log(views, profiles, LogFacts(inputs=[_record(p) for p in files], dropped=dropped, **facts))
