"""addictsim whatif."""

import hashlib
import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from addictsim.basics import Mapper, Progress, cores, in_threads
from addictsim.pipeline.evaluating import require_test_views
from addictsim.pipeline.lookups import beyond_sample, sample_of, with_known
from addictsim.pipeline.options import General, Inference, Options
from addictsim.pipeline.runs import Run
from addictsim.pipeline.stages import Work, working
from addictsim.pipeline.tables import load_feeds, save_table
from addictsim.studies import feeds as own_feeds
from addictsim.studies.config import StudyConfig
from addictsim.studies.study import run_study

MAX_THREADS = 4
"""Each holds a chunk's plays in memory, and part of its work needs the interpreter's lock."""


def whatif(
    run: str | Path | Run,
    feeds: Any = None,
    export_feeds: str | Path | None = None,
    custom: Mapping[str, own_feeds.CustomPolicy] | None = None,
    **settings: Any,
) -> Run:
    """Simulate feed policies on held-out sessions.

    `feeds` is a file or a DataFrame of your own rankings, and `custom` holds functions that reorder the candidates.
    `export_feeds` writes those candidates to a file, and then nothing is simulated unless a policy is given too.
    """
    run = Run(run)
    options = Options("whatif", settings, run.general)
    with working(run.location, options) as work:
        if export_feeds is not None:
            require_test_views(run)
            table = own_feeds.export_feeds(run.basis(), run.sample, options.get(StudyConfig), options.get(General).seed)
            save_table(table, Path(export_feeds), replace_if_it_has="policy")
            work.display.say(f"Wrote the candidates to {export_feeds}. The file names users: keep it private.")
        if export_feeds is None or feeds is not None or custom or "policies" in options.given:
            study_stage(work, options, None if feeds is None else load_feeds(feeds), dict(custom or {}))
    return run


def study_stage(
    work: Work, options: Options, feeds: pl.DataFrame | None, custom: dict[str, own_feeds.CustomPolicy]
) -> None:
    run, config, seed = work.run, options.get(StudyConfig), options.get(General).seed
    require_test_views(run)

    def write(out: Path, progress: Progress) -> None:
        basis, views, audit = run.basis(), run.sample, run.audit
        if feeds is not None:
            named = own_feeds.validated(feeds)
            basis = with_known(run, basis, named["user_id"].unique().sort(), named["video_id"].unique().sort())
        facts = audit.source.model_copy(update={"sampled_feed": audit.quality.sampled_feed})
        simulators = run.simulators(basis, options.get(Inference).backend)
        mapper: Mapper = partial(in_threads, threads=min(cores(), MAX_THREADS))
        with work.ray() as on_ray:
            if on_ray:
                from addictsim.distributed.data import map_on_ray

                mapper = map_on_ray
            study = run_study(basis, views, simulators, config, seed, feeds, custom, mapper, progress, facts)
        study = study.model_copy(update={"sample": sample_of(run, views)})
        (out / "whatif.json").write_text(study.model_dump_json(indent=1), encoding="utf-8")

    settings: dict[str, Any] = {"study": config, "seed": seed}
    if feeds is not None:
        settings["feeds"] = hashlib.sha256(feeds.write_csv().encode()).hexdigest()
    if custom:
        # What a function computes cannot be read off it, so a study with one is never taken for done.
        settings["own_policies"] = secrets.token_hex(4)
    work.stage(
        "whatif", "Simulate the policies", write, settings, run.files(run.main_llm or "fast") + beyond_sample(run)
    )
