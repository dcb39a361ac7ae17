"""What every verb does around its stages: hold the run, skip what is current, reach Ray, and rewrite the report."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from addictsim.basics import InputError, Progress, Settings
from addictsim.pipeline.display import Display
from addictsim.pipeline.options import Execution, Options
from addictsim.pipeline.runs import Run
from addictsim.store.folder import RunFolder

_REPORTED = ("audit.json", "evaluation.json", "whatif.json", "reproduction.json", "training.json")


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
        engine, address = self._execution.engine, self._execution.address
        everywhere = engine == "ray" or address is not None
        if not everywhere and not (by_default and engine == "auto"):
            yield False
            return
        from addictsim.distributed.cluster import connected

        if everywhere:
            self._exits.enter_context(connected(address))
        with connected(address):
            yield True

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


def plain(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.model_dump(mode="json") if isinstance(value, Settings) else value
        for name, value in settings.items()
    }
