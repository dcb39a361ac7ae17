"""What every verb does around its stages: hold the run, skip what is done, keep what is costly, and report."""

import hashlib
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from rich import progress as bars
from rich.console import Console

from addictsim.basics import InputError, Progress, cores
from addictsim.logs.engine import Engine, LocalEngine, Scratch
from addictsim.logs.partitions import partition_rows
from addictsim.pipeline.options import Execution, Options, Replacing, changes, plain
from addictsim.pipeline.results import STUDY, Run, label_of, unused
from addictsim.store import Stage, carry_over, dependents
from addictsim.store.folder import RunFolder, Stages

_BYTES_A_ROW, _BYTES_A_WORKING_ROW = 100, 1_500
"""Of a log laid out in memory, and of a partition with all that a task makes from it."""
_WORTH_A_CLUSTER_ROWS = 20_000_000
_ALWAYS_FITTING = 2
"""This many partitions at once need no more memory than the sample does."""


class Work:
    """One command's work on one run folder."""

    def __init__(self, folder: RunFolder, options: Options, exits: ExitStack, remakes: Collection[str]) -> None:
        self._execution, self._exits = options.get(Execution), exits
        self.folder, self.display = folder, Display(self._execution.quiet)
        self.overwrite, self._remakes = options.get(Replacing).overwrite, remakes
        if self._execution.engine == "local" and self._execution.address:
            raise InputError("--engine local cannot use --address: leave one of them out.")

    @property
    def run(self) -> Run:
        """The results so far."""
        return Run(self.folder.location)

    def stage(
        self,
        name: str,
        title: str,
        write: Callable[[Path, Progress], object],
        settings: dict[str, Any],
        needs: Iterable[str] = (),
        costly: bool = False,
        ignore: Collection[str] = (),
    ) -> None:
        """Call `write` with a folder for the stage's files, unless the run has them from the same inputs and method.

        Where settings other than `ignore` have changed, what was made from the stage is discarded, with consent.
        Where it is only redone, that is kept as outdated.
        """
        if self.is_done(name, settings, needs):
            self.display.say(f"{title}: already done")
            return
        only_redone = self.check(name, settings, needs, ignore)
        if name != "report":
            self._keep_outdated(name)
        replaced = self.folder.stages().get(name)

        def revise(stages: Stages) -> Stages:
            return carry_over(stages, replaced, stages[name]) if replaced and only_redone else stages

        writing = self.folder.writing(name, plain(settings), needs, costly, revise)
        with self.display.task(title) as progress, writing as out:
            write(out, progress)

    def is_done(self, name: str, settings: dict[str, Any], needs: Iterable[str]) -> bool:
        """Whether the run has this stage from the same inputs and method."""
        return self.folder.is_current(name, plain(settings), needs) and name not in self.folder.outdated()

    def check(self, name: str, settings: dict[str, Any], needs: Iterable[str], ignore: Collection[str] = ()) -> bool:
        """Refuse to discard costly results without consent. Returns whether writing the stage only redoes it."""
        stages = self.folder.stages()
        if name not in stages:
            return False
        # Results of another log, or of another reading of it, have no place in the run even as outdated ones.
        if name != "audit" and name in self.folder.outdated():
            return True
        if not (changed := changes(stages[name].settings, settings, ignore)):
            return set(stages[name].needs) == set(needs)
        later = dependents(stages, {name})
        lost = [own for own in stages if own in later and own not in self._remakes and _is_valued(own, stages[own])]
        if lost and not self.overwrite:
            studies = [own.removeprefix(STUDY) for own in stages if own in later and own.startswith(STUDY)]
            also = f", and outdate the kept studies ({', '.join(studies)})" if studies else ""
            raise InputError(
                f"This would discard {', '.join(map(label_of, lost))}{also}, because {'; '.join(changed)}. Nothing "
                "was changed: repeat the earlier settings, use another folder, or give --overwrite (overwrite=True)."
            )
        return False

    def _keep_outdated(self, name: str) -> None:
        """Before a stage is written, copy the outdated results that redoing a stage would otherwise destroy."""
        folder, outdated = self.folder, self.folder.outdated()
        stages = folder.stages()
        if "whatif" in outdated and folder.finished("whatif") and folder.finished("audit"):
            for study in (study for study, stage in self.run.study_stages().items() if stage == "whatif"):
                kept = stages["whatif"].model_copy(update={"costly": True})
                folder.copy(STUDY + study, kept, {"whatif.json": f"studies/{study}.json"})
        if "evaluation" in outdated and folder.finished("evaluation"):
            self._archive("evaluation", {"evaluation.json": stages["evaluation"].files["evaluation.json"]}, [])
        llms = [own for own in dependents(stages, {"fast"} & outdated) if own.startswith("llm-")]
        if llms and folder.finished("fast"):
            self._archive("fast", stages["basis"].files | stages["fast"].files, llms)
        is_study = name in stages and name.startswith(STUDY) and not (self.overwrite or folder.damaged(name))
        if is_study or (name in outdated and name.startswith("llm-") and _is_valued(name, stages[name])):
            self._copy_aside(name)

    def _archive(self, name: str, files: dict[str, str], llms: list[str]) -> None:
        """Copy files to outdated/, for good. These LLMs then need nothing but the copies."""
        stages = self.folder.stages()
        key = hashlib.sha256(str(sorted(files.items())).encode()).hexdigest()[:8]
        if f"outdated-{key}" in stages and not llms:
            return
        targets = {file: f"outdated/{name}-{key}/{file}" for file in files}
        needs = {targets[file]: digest for file, digest in files.items()}
        rebuilt = {own: stages[own].model_copy(update={"needs": needs, "method": 0}) for own in llms}
        archive = stages[name].model_copy(update={"needs": {}, "costly": True})
        self.folder.copy(f"outdated-{key}", archive, targets, rebuilt)
        self.display.say(f"Kept a copy of {label_of(name)}, which is outdated, in outdated/{name}-{key}")

    def _copy_aside(self, name: str) -> None:
        """Keep a trained LLM or a study under another name, as its own is about to be used again."""
        stages = self.folder.stages()
        digests = sorted(stages[name].files.values())
        twins = [own for own in stages if own.startswith(name) and sorted(stages[own].files.values()) == digests]
        if len(twins) > 1 or not (files := [f for f in stages[name].files if (self.folder / f).is_file()]):
            return
        kept = unused(f"{name}-outdated", stages)
        old, new = (f"/{own.removeprefix(STUDY)}" for own in (name, kept))
        outdated = stages[name].model_copy(update={"method": 0})
        self.folder.copy(kept, outdated, {file: file.replace(old, new, 1) for file in files})
        self.display.say(f"Kept {label_of(name)}, which is outdated, as {new[1:]}")

    @contextmanager
    def ray(self, by_default: bool = False) -> Iterator[bool]:
        """Whether the block is to run on Ray, which is then ready."""
        if self.on_ray():
            self.connect()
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

    @contextmanager
    def engine(self, rows: int, partitions: int) -> Iterator[tuple[Engine, Scratch]]:
        """Where the passes over a log of this many rows run, and where they keep their tables."""
        if partitions == 1 and not self.on_ray(rows):
            yield LocalEngine(), Scratch()
            return
        with self.folder.spill() as folder:
            if self.on_ray(rows):
                from addictsim.distributed.data import RayEngine

                self.connect()
                yield RayEngine(), Scratch(folder)
                return
            if (threads := min(cores(), partitions)) > _ALWAYS_FITTING:
                free = min(psutil.virtual_memory().available, _memory_bytes())
                threads = max(min(threads, free // (partition_rows(rows) * _BYTES_A_WORKING_ROW)), 1)
            yield LocalEngine(Scratch(folder), threads), Scratch(folder)

    def connect(self) -> None:
        """Reach Ray, for the rest of the command."""
        from addictsim.distributed.cluster import connected

        self._exits.enter_context(connected(self._execution.address))

    def report(self) -> None:
        """Bring report.html up to date."""
        run = self.run
        shown = run.shown()

        def write(out: Path, _progress: Progress) -> None:
            (out / "report.html").write_text(run.page(list_studies=True), encoding="utf-8")

        settings: dict[str, Any] = {"version": version("addictsim"), "notices": run.notices()}
        settings["studies"] = list(run.study_stages())
        settings |= {name: stage.settings for name, stage in shown.items() if name in ("audit", "fast")}
        needs = [file for stage in shown.values() for file in stage.files if file.endswith(".json")]
        self.stage("report", "Write the report", write, settings, needs)


@contextmanager
def working(path: str | Path, options: Options, remakes: Collection[str] = ()) -> Iterator[Work]:
    """Hold a run for a command, which needs no consent to replace the stages that it `remakes`.

    The report is brought up to date at the end, also when a later stage turns out to be impossible on this log.
    """
    folder = RunFolder(path)
    with ExitStack() as exits:
        work = Work(folder, options, exits, remakes)
        exits.enter_context(folder.locked())
        before = folder.stages()
        try:
            yield work
        except InputError:
            if folder.stages() != before and folder.finished("audit"):
                work.report()
            raise
        else:
            work.report()
        finally:
            for file in folder.set_aside:
                work.display.say(f"Moved a changed file to {file}")


def _is_valued(name: str, stage: Stage) -> bool:
    """Whether a user would miss the stage. An LLM counts if it has been trained."""
    if name.startswith("llm-"):
        return "training" in stage.settings
    return name in ("fast", "evaluation", "experiment", "whatif")


def _memory_bytes() -> int:
    """Ray knows a container's limit, which psutil does not. A small log need not wait for its import."""
    from addictsim.distributed.cluster import own_memory_bytes

    return own_memory_bytes()


class Display:
    """Progress on standard error: a bar on a terminal, and a line for each stage anywhere."""

    def __init__(self, quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)

    def say(self, text: str) -> None:
        """Print a line, unless quiet."""
        self._console.print(text)

    @contextmanager
    def task(self, title: str) -> Iterator[Callable[[int, int | None], None]]:
        """Yield a function to report the work done and the total to."""
        started, fifths = time.perf_counter(), 0
        columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
        live = self._console.is_interactive or self._console.is_jupyter
        with bars.Progress(
            *columns, bars.TimeElapsedColumn(), console=self._console, transient=True, disable=not live
        ) as bar:
            task = bar.add_task(title, total=None)

            def advance(done: int, total: int | None) -> None:
                nonlocal fifths
                bar.update(task, completed=done, total=total)
                slow = time.perf_counter() - started > 10
                if not live and slow and total and fifths < 5 * done // total < 5:
                    fifths = 5 * done // total
                    self.say(f"{title}: {done / total:.0%}")

            yield advance
        self.say(f"{title}: done in {time.perf_counter() - started:.1f} s")
