"""What every verb does around its stages: hold the run, skip what is current, reach Ray, and rewrite the report."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from addictsim.basics import InputError, Mapper, Progress, Settings, cores, in_threads
from addictsim.logs.partitions import partition_rows
from addictsim.pipeline.display import Display
from addictsim.pipeline.options import Execution, Options
from addictsim.pipeline.runs import Run
from addictsim.store.folder import RunFolder

_REPORTED = ("audit.json", "evaluation.json", "whatif.json", "reproduction.json", "training.json")
_BYTES_A_ROW, _BYTES_A_WORKING_ROW = 100, 1_500
"""Of a log laid out in memory, and of a partition with all that a task makes from it."""
_WORTH_A_CLUSTER_ROWS = 20_000_000
_ALWAYS_FITTING = 2
"""This many partitions at once need no more memory than the sample does."""


class Work:
    """One command's work on one run folder."""

    def __init__(self, folder: RunFolder, execution: Execution, exits: ExitStack) -> None:
        self.folder, self.display = folder, Display(execution.quiet)
        self._execution, self._exits = execution, exits
        if execution.engine == "local" and execution.address:
            raise InputError("--engine local cannot use --address: leave one of them out.")

    @property
    def run(self) -> Run:
        return Run(self.folder.location)

    def stage(
        self,
        name: str,
        title: str,
        write: Callable[[Path, Progress], object],
        settings: dict[str, Any],
        needs: Iterable[str] = (),
        costly: bool = False,
    ) -> None:
        """Call `write` with a folder for the stage's files, unless the run has them from the same inputs."""
        settings = plain(settings)
        if self.folder.is_current(name, settings, needs):
            self.display.say(f"{title}: already done")
            return
        with self.display.task(title) as progress, self.folder.writing(name, settings, needs, costly) as out:
            write(out, progress)

    @contextmanager
    def ray(self, by_default: bool = False) -> Iterator[bool]:
        """Whether the block is to run on Ray, which is then ready."""
        if self.on_ray():
            self._connect()
            yield True
        elif by_default and self._execution.engine == "auto":
            from addictsim.distributed.cluster import connected

            with connected(None):
                yield True
        else:
            yield False

    def on_ray(self, rows: int = 0) -> bool:
        """Whether work on a log of this many rows goes to Ray."""
        if self._execution.engine != "auto" or self._execution.address:
            return self._execution.engine != "local"
        if rows <= _WORTH_A_CLUSTER_ROWS:
            return False
        return ("ray" in sys.modules and sys.modules["ray"].is_initialized()) or rows * _BYTES_A_ROW > _memory_bytes()

    def mapper(self, rows: int) -> Mapper:
        """For the partitions of a log of this many rows. Ray is reached only when there is work for it."""

        def here(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
            if (threads := min(cores(), len(items))) > _ALWAYS_FITTING:
                free = min(psutil.virtual_memory().available, _memory_bytes())
                threads = max(min(threads, free // (partition_rows(rows) * _BYTES_A_WORKING_ROW)), 1)
            return in_threads(function, items, threads)

        def on_ray(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
            from addictsim.distributed.data import map_on_ray

            self._connect()
            return map_on_ray(function, items)

        return on_ray if self.on_ray(rows) else here

    def _connect(self) -> None:
        """For the rest of the command."""
        from addictsim.distributed.cluster import connected

        self._exits.enter_context(connected(self._execution.address))

    def report(self) -> None:
        run = self.run
        stages = {name: stage for name, stage in self.folder.stages().items() if self.folder.finished(name)}
        shown = {name: [file for file in stage.files if file.endswith(_REPORTED)] for name, stage in stages.items()}

        def write(out: Path, _progress: Progress) -> None:
            from addictsim.report.page import render_report

            settings = {name: stages[name].settings for name in stages if name == "fast" or shown[name]}
            created = max(stages[name].created for name in settings)
            provenance = {"version": stages["audit"].version, "seed": run.general["seed"], "created": created}
            page = render_report(
                run.audit,
                provenance | {"settings": settings},
                run.evaluation,
                run.trainings,
                run.study,
                run.reproduction,
            )
            (out / "report.html").write_text(page, encoding="utf-8")

        needs = [file for files in shown.values() for file in files]
        made_with = {name: stages[name].settings for name in stages if name in ("audit", "fast")}
        self.stage("report", "Write the report", write, {"version": version("addictsim"), **made_with}, needs)


@contextmanager
def working(path: str | Path, options: Options) -> Iterator[Work]:
    """The report is brought up to date at the end, also when a later stage turns out to be impossible on this log."""
    folder = RunFolder(path)
    with ExitStack() as exits:
        work = Work(folder, options.get(Execution), exits)
        exits.enter_context(folder.locked())
        try:
            yield work
        except InputError:
            if folder.finished("audit") and not folder.finished("report"):
                work.report()
            raise
        work.report()


def _memory_bytes() -> int:
    """Ray knows a container's limit, which psutil does not. A small log need not wait for its import."""
    from addictsim.distributed.nodes import own_memory_bytes

    return own_memory_bytes()


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.model_dump(mode="json") if isinstance(value, Settings) else value
        for name, value in settings.items()
    }
