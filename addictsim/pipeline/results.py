"""A run as it stands on disk. Every verb that works on a run returns one."""

import re
from collections.abc import Callable, Collection
from functools import partial, wraps
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file

from addictsim.addiction.days.verdicts import Habit
from addictsim.addiction.findings import Audit
from addictsim.arguments import checked
from addictsim.basics import InputError, Record, Result
from addictsim.evaluation import Evaluation, Reproduction
from addictsim.experiments.results import Experiment, Experiments, Plan, closer
from addictsim.pipeline.overview import breadth
from addictsim.pipeline.run_tables import RunTables
from addictsim.report import escape_formulas
from addictsim.report.first_page import FirstPage
from addictsim.report.first_page.findings import first_page
from addictsim.report.first_page.printed import brief
from addictsim.report.notebook import present_run, presented
from addictsim.report.presentation import Presentation
from addictsim.report.sharing import Shared
from addictsim.report.summary import summarise
from addictsim.simulators.features import Features
from addictsim.simulators.interface import Simulator
from addictsim.simulators.llm.config import Backend, LlmConfig
from addictsim.simulators.own import UserModel
from addictsim.stats.small_groups import MIN_USERS, is_plain
from addictsim.store import Stage
from addictsim.store.folder import RunFolder
from addictsim.studies.days.results import DayStudy
from addictsim.studies.results import Study
from addictsim.training.config import TrainingLog

if TYPE_CHECKING:
    from addictsim.report.personal import OwnUse
    from addictsim.simulators.days.forecast import DaySimulator
    from addictsim.simulators.fast import FastSimulator

FAST_WEIGHTS = "simulators/fast.safetensors"
DAY_WEIGHTS = "simulators/days.safetensors"
UNUSABLE = "unusable.csv"
STUDY = "study-"
"""Before a kept study's name, it gives that of its stage. The stage "whatif" is a copy of the latest."""
RESULTS = {
    "audit": ("the audit", "audit"),
    "fast": ("the fast simulator", "train"),
    "evaluation": ("the evaluation", "evaluate"),
    "whatif": ("the latest study", "whatif"),
    "experiment": ("the experiment", "experiment"),
    "plan": ("the plan of an experiment", "experiment --plan"),
    "reproduction": ("the reproduction", "reproduce"),
}
"""What the user calls each stage of a fixed name that they see, and the verb that makes it."""
_NAMES_ARMS = re.compile(r"(^|_)(arm|variant|experiment|treatment|treated|ab)($|_)")


class _HabitInLog(Record):
    """Where audit.json has an experiment's habit, it keeps its own under this name."""

    habit_in_log: Habit | None = None


def _reading_once[**Arguments, Value](method: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """For a method of `Run` that looks at every stage."""

    @wraps(method)
    def wrapped(*arguments: Any, **keywords: Any) -> Value:
        with arguments[0].folder.snapshot():
            return method(*arguments, **keywords)

    return wrapped


class Run(RunTables, Result):
    """A run's results, read when asked for. One that the run lacks is None; `outdated` names those not to rely on."""

    @checked
    def __init__(self, path: str | Path | Run) -> None:
        super().__init__(RunFolder(path if isinstance(path, str | Path) else path.location))
        self.location: str = self.folder.location
        if damaged := self.folder.damaged("audit"):
            raise InputError(
                f"{self.location}/{damaged[0]} is missing or damaged: restore it, or run `addictsim audit` again with "
                "the same log and settings, which keeps the run's other results."
            )
        if not self.folder.finished("audit"):
            absent = "" if self.folder.storage.remote or self.path.exists() else " does not exist, so it"
            raise InputError(
                f"{self.location}{absent} holds no finished audit: check the path, or run "
                f"`addictsim audit LOG --out {self.location}` first."
            )

    def __str__(self) -> str:
        return self.summary()

    @_reading_once
    def _presentation(self) -> Presentation:
        if use := self._own_use():
            return use.presentation()
        outdated = bool(self.shown().keys() & self.outdated)
        return present_run(self.shared(), outdated, [*self.notices(), *self._donation_lines(), self._report_line()])

    @_reading_once
    def shared(self, study_stage: str = "whatif") -> Shared:
        """The results as they may be shown."""
        results = self.evaluation, self.read_study(study_stage), self.trainings, self.reproduction
        return Shared.of(self.audit, *results, self.experiments, self.overview(study_stage))

    @checked
    def first_page(self, study: str | None = None) -> FirstPage:
        """The findings of the report's first page, with the study of this name or else the best that the run keeps."""
        self.require_shareable()
        return first_page(self.shared(self.study_stage(study)))

    def overview(self, study_stage: str = "whatif") -> Study | DayStudy | None:
        """The study whose policies the first page ranks, if it is not this one."""
        stage = self._overview_stage(study_stage)
        return self.read_study(stage) if stage else None

    @_reading_once
    def _overview_stage(self, study_stage: str) -> str | None:
        """The broadest kept study that is as up to date as the latest. One asked for by name stands alone."""
        if study_stage != "whatif" or not (latest := self.folder.finished("whatif")):
            return None
        outdated = set() if "whatif" in self.folder.outdated() else self.folder.outdated()
        names = [name for name in self.folder.stages() if name.startswith(STUDY) and name not in outdated]
        kept = {name: stage for name in names if (stage := self.folder.finished(name))}
        best = max(kept, key=lambda name: (breadth(kept[name].settings), kept[name].created), default=None)
        return best if best and breadth(kept[best].settings) > breadth(latest.settings) else None

    @checked
    @_reading_once
    def summary(self, study: str | None = None, every_name: bool = False, details: bool = False) -> str:
        """The report's first page in a few lines, with the study of this name or else the latest.

        With `details` it gives every finding, in an analyst's terms.
        """
        if use := self._own_use():
            return "\n".join([*use.sentences(), f"Your private page: {self.location}/report.html"])
        stage, outdated = self.study_stage(study), self.outdated
        results = self.evaluation, self.read_study(stage), self.trainings, self.reproduction
        lines, shown, audit = self.notices(stage), self.shown(stage), self.audit
        if details:
            lines += summarise(audit, *results, self.experiments, self.overview(stage))
        else:
            newest = max(reversed(shown), key=lambda name: shown[name].created)
            lines += brief(self.shared(stage), newest)
            verdicts = f"{audit.carryover.verdict} for carry-over, {audit.habit.verdict} for habit"
            lines.append(f"Verdicts: {verdicts}. For every finding, use `addictsim show RUN --details`.")
        if (kept := self.study_stages()) and (every_name or len(kept) > 1 or not self.folder.finished("whatif")):
            names = zip(kept if every_name else self._public(kept), kept.values(), strict=True)
            listed = (f"{name} (outdated)" if own in outdated else name for name, own in names)
            lines.append(f"Kept studies: {', '.join(listed)}.")
        return "\n".join([*lines, *self._donation_lines(), self._report_line()])

    def _donation_lines(self) -> list[str]:
        if not (donation := self.audit.donation):
            return []
        lines = ["Each participant's measures are in users.parquet."]
        if left_out := sum(donation.unusable.values()):
            lines.append(f"Those who were left out ({left_out:,}) are named in the run's {UNUSABLE} (run.unusable).")
        return lines

    def _report_line(self) -> str:
        return "Report: " + (
            "report.html in the run's folder" if self.has_few_users else f"{self.location}/report.html"
        )

    @checked
    @_reading_once
    def page(self, study: str | None = None, list_studies: bool = False) -> str:
        """The report's HTML, made afresh, with the study of this name or else the latest."""
        from addictsim.report.page import render_personal, render_report

        if use := self._own_use():
            return render_personal(use, self.stage("audit").settings["sessions"]["gap_minutes"])
        stage = self.study_stage(study)
        shown, names = self.shown(stage), list(self.study_stages())
        # A study's name may be the user's own text.
        public = {name: "whatif" if name == stage else "first page" for name in shown if name.startswith(STUDY)}
        provenance = {
            "version": shown["audit"].version,
            "seed": self.general["seed"],
            "created": max(own.created for own in shown.values()),
            "settings": {public.get(name, name): own.settings for name, own in shown.items()},
            "notices": self.notices(stage),
            "studies": self._public(names) if list_studies and len(names) > 1 else [],
        }
        results = self.evaluation, self.trainings, self.read_study(stage), self.reproduction
        return render_report(self.audit, provenance, *results, self.experiments, self.overview(stage))

    @_reading_once
    def shown(self, study_stage: str = "whatif") -> dict[str, Stage]:
        """The stages whose results are in the report."""
        names = ["audit", "fast", *self.trainings, "evaluation", study_stage, "experiment", "plan", "reproduction"]
        names += filter(None, [self._overview_stage(study_stage)])
        return {name: stage for name in names if (stage := self._readable(name))}

    @_reading_once
    def notices(self, study_stage: str = "whatif") -> list[str]:
        """Sentences on what is outdated or damaged. They hold no name that the user chose."""
        stages, earlier, lines = self.folder.stages(), self.outdated, []
        if outdated := [name for name in self.shown(study_stage) if name in earlier]:
            llms = [name for name in outdated if name.startswith("llm-")]
            studies = {name for name in outdated if name == study_stage or name.startswith(STUDY)}
            labels = {name: "the study" if name in studies else label_of(name) for name in outdated}
            labels |= dict.fromkeys(llms, "an LLM" if len(llms) == 1 else f"{len(llms)} LLMs")
            verbs = dict.fromkeys(verb_of(name) for name in outdated if name not in llms)
            fix = f" To bring the run up to date, repeat {', '.join(verbs)}." if verbs else ""
            listed = ", ".join(dict.fromkeys(labels.values()))
            lines.append(f"Outdated, as the method or its input has changed since: {listed}.{fix}")
        if stages["audit"].settings.get("from_stored_views"):
            lines.append(
                "The audit was redone from the run's stored views. Users' own time zones, and rows that the first "
                "reading dropped, need the log: audit it again."
            )
        if stages.keys() & {"fast", "days"} and "experiment" not in stages:
            lines += self._arms_in_log()
        for name in stages:
            if (name in RESULTS or name.startswith("llm-")) and (damaged := self.folder.damaged(name)):
                file = damaged[0] if name in RESULTS else f"An LLM's {Path(damaged[0]).name}"
                lines.append(f"{file} is missing or damaged, and is left out: repeat {verb_of(name)}.")
        return lines

    @property
    @_reading_once
    def outdated(self) -> list[str]:
        """The results that were made by an earlier method, or from a log or simulator that has been replaced.

        They are named audit, fast, llm-NAME, evaluation, whatif, study-NAME and reproduction.
        """
        earlier = self.folder.outdated()
        seen = [name for name in self.folder.stages() if name in RESULTS or name.startswith(("llm-", STUDY))]
        return [name for name in seen if self._readable(name) and (name in earlier or not self.folder.finished(name))]

    def require_shareable(self) -> None:
        """Refuse a run that describes one person to themselves."""
        if (donation := self.audit.donation) and donation.is_personal:
            raise InputError(
                "A run of one person's own export is private, and has nothing to export or compare: open its "
                "report.html. For a study, audit a folder with an export for each participant."
            )

    def _own_use(self) -> OwnUse | None:
        audit = self.audit
        if not (audit.donation and audit.donation.is_personal):
            return None
        from addictsim.report.personal import OwnUse

        return OwnUse.of(audit.source, audit.donation, self.users, self.views)

    @property
    def unusable(self) -> pl.DataFrame | None:
        """The `user_id`, `cause` and `fix` of each personal export that was left out. This is sensitive."""
        if not self.audit.donation:
            return None
        rows = pl.read_csv(self.path / UNUSABLE, infer_schema=False, glob=False)
        return rows.with_columns(escape_formulas(pl.col.user_id, undo=True))

    @property
    def has_few_users(self) -> bool:
        """Whether the run's path could say whose figures it holds, so that it must not be printed beside them."""
        return self.audit.users < MIN_USERS

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.path / "report.html"

    @property
    def audit(self) -> Audit:
        """The findings about the log. Its habit is an experiment's, where that measured it more closely."""
        audit = self.logged_audit
        if experiment := self._result("experiment", Experiment):
            audit = audit.model_copy(update={"habit": closer(audit.habit, experiment.habit)})
        return presented(audit, "audit", partial(Shared.of, audit), "audit" in self.folder.outdated())

    @property
    def logged_audit(self) -> Audit:
        """What the log shows without its experiment."""
        text = (self.path / "audit.json").read_bytes()
        audit, own = Audit.model_validate_json(text), _HabitInLog.model_validate_json(text).habit_in_log
        return audit.model_copy(update={"habit": own}) if own else audit

    @property
    def evaluation(self) -> Evaluation | None:
        """The simulators' errors on held-out sessions."""
        found = self._result("evaluation", Evaluation)
        return self._presented(found, "evaluation", path="evaluation" if found and found.simulators else "week")

    @property
    def experiment(self) -> Experiment | None:
        """The effects of an A/B test, and how well the simulator predicted them."""
        found = self.experiments
        return self._presented(found.measured, "experiments.measured", "experiment", experiments=found)

    @property
    def plan(self) -> Plan | None:
        """How large an experiment would have to be."""
        found = self.experiments
        return self._presented(found.plan, "experiments.plan", "plan", experiments=found)

    @property
    def experiments(self) -> Experiments:
        """`experiment` and `plan` together."""
        return Experiments(self._result("experiment", Experiment), self._result("plan", Plan))

    @property
    def study(self) -> Study | DayStudy | None:
        """The latest study."""
        return self.read_study("whatif")

    @property
    def studies(self) -> dict[str, Study | DayStudy]:
        """Every kept study by name, from the oldest."""
        return {name: study for name, stage in self.study_stages().items() if (study := self.read_study(stage))}

    def study_stages(self) -> dict[str, str]:
        """The stage that holds each kept study, by the study's name."""
        stages = self.folder.stages()
        kept = {name.removeprefix(STUDY): name for name in stages if name.startswith(STUDY) and self._readable(name)}
        latest = self._readable("whatif")
        # A release that kept one study gave it no name.
        if latest and not any(latest.files["whatif.json"] in stages[name].files.values() for name in kept.values()):
            kept[unused(default_study_name(latest.settings), kept)] = "whatif"
        return kept

    def study_stage(self, name: str | None) -> str:
        """The stage of the study of this name, or else of the latest."""
        if name is None:
            return "whatif"
        if name in (kept := self.study_stages()):
            return kept[name]
        if damaged := self.folder.damaged(STUDY + name):
            raise InputError(f"{self.location}/{damaged[0]} is missing or damaged: restore it, or repeat the study.")
        raise InputError(f"{self.location} has no study called {name}. It has: {', '.join(kept) or 'none'}.")

    def read_study(self, stage: str) -> Study | DayStudy | None:
        """The study that a stage holds."""
        if (own := self._readable(stage)) and own.settings.get("study", {}).get("days"):
            over_days = self._result(stage, DayStudy)
            return self._presented(over_days, "study", stage, path="day_study")
        study = self._result(stage, Study)
        return self._presented(study and study.checked(self.find_users), "study", stage)

    @property
    def reproduction(self) -> Reproduction | None:
        """The paper's grid, compared over seeds."""
        if reproduction := self._result("reproduction", Reproduction):
            return self._presented(reproduction, "reproduction", evaluation=self.evaluation, study=self.study)
        return None

    @property
    def trainings(self) -> dict[str, TrainingLog]:
        """Each LLM's training record, by the LLM's name."""
        logs = self._trainings()
        return {name: self._presented(log, "trainings", name, trainings={name: log}) for name, log in logs.items()}

    def _trainings(self) -> dict[str, TrainingLog]:
        names = sorted(name for name in self.folder.stages() if name.startswith("llm-") and self.folder.finished(name))
        files = {name: self.path / "simulators" / name / "training.json" for name in names}
        return {name: TrainingLog.model_validate_json(file.read_bytes()) for name, file in files.items()}

    @property
    def general(self) -> dict[str, Any]:
        """The audit's method and seed, which later stages follow."""
        return self.folder.stages()["audit"].settings["general"]

    @property
    def llms(self) -> list[str]:
        """The LLM simulators that can be evaluated, studied and served."""
        return [name for name in self._trainings() if self._home(name) == self.path]

    @property
    @_reading_once
    def main_llm(self) -> str | None:
        """The one that studies use: M2A, or else the latest that was trained. An outdated one is the last choice."""
        stages, earlier, usable = self.folder.stages(), self.folder.outdated(), self.llms
        trained = [name for name, log in self.trainings.items() if log.steps and name in usable]
        return max(trained, key=lambda n: (n not in earlier, n == "llm-m2a", stages[n].created), default=None)

    @checked
    def stage(self, name: str) -> Stage:
        """The record of a stage that has to be finished."""
        if stage := self.folder.finished(name):
            return stage
        if name == "fast" and not self.audit.source.has_videos:
            raise InputError(
                "The log's rows are whole sessions, so it has no videos to simulate. `whatif --days` needs none."
            )
        damaged = [file for own in ("basis", "fast", name) for file in self.folder.damaged(own)]
        if not damaged and name not in self.folder.stages() and name not in RESULTS and self.folder.finished("fast"):
            raise InputError(f"The run has no simulator called {name}. It has: {', '.join(['fast', *self.llms])}.")
        cause = f"/{damaged[0]} is missing or damaged" if damaged else " has no up-to-date simulator"
        raise InputError(f"{self.location}{cause}: run `addictsim train {self.location}` first.")

    def files(self, *stages: str) -> list[str]:
        """What these stages wrote and what they were made from, for a later stage to depend on."""
        return sorted({file for name in stages for file in self.stage(name).needs | self.stage(name).files})

    def basis(self, simulator: str = "basis") -> Features:
        """The features that the simulators share. An outdated LLM can have its own."""
        return Features.load(self._home(simulator) / "basis")

    def days(self) -> DaySimulator:
        """The simulator over days."""
        from addictsim.simulators.days.forecast import DaySimulator

        self.stage("days")
        return DaySimulator.load(self.path / DAY_WEIGHTS)

    def fast(self, simulator: str = "fast") -> FastSimulator:
        """The fast simulator, or the one that an LLM is built on."""
        from addictsim.simulators.fast import FastSimulator

        return FastSimulator.load(self._home(simulator) / FAST_WEIGHTS)

    @checked
    def simulator(self, name: str, basis: Features, backend: Backend = "transformers") -> Simulator:
        """Load "fast" or an LLM, for `basis(name)` or a basis that extends it."""
        if name == "fast":
            return self.fast()
        from addictsim.simulators.llm.simulator import LlmSimulator

        config = self.llm_config(name)
        adapter = self.path / "simulators" / name / "adapter" if self.trainings[name].steps else None
        return LlmSimulator.open(config, basis, self.fast(name), adapter, backend)

    def llm_config(self, name: str) -> LlmConfig:
        """The model and prompt of an LLM simulator."""
        self.stage(name)
        return LlmConfig.stored((self.path / "simulators" / name / "simulator.json").read_bytes())

    def simulators(self, basis: Features, backend: Backend) -> dict[str, Simulator]:
        """The fast one and the main LLM."""
        return {name: self.simulator(name, basis, backend) for name in ("fast", self.main_llm) if name}

    @checked
    def environment(self, sessions: int | None = None, simulator: str | UserModel = "fast", **options: Any) -> Any:
        """A Gymnasium environment: a single one, or a vector of this many episodes.

        `simulator` is a trained one's name, or a model of your own. `options` are those of `EnvironmentConfig`.
        """
        # Loaded on first use, like the verbs, as it is built on this class.
        return import_module("addictsim.pipeline.environment").open_environment(self, sessions, simulator, options)

    def _arms_in_log(self) -> list[str]:
        """For a run with simulators and no experiment: what became of the rows of any arms that its log names."""
        if "baseline" in self.folder.stages():
            return ["The log holds an experiment. The simulators learned only from its untreated rows."]
        profiles = self.dataset("profiles")
        suspects = profiles.to_table(columns=list(filter(_NAMES_ARMS.search, profiles.schema.names))).columns
        if any(len(column.drop_null().unique()) > 1 for column in suspects):
            return [
                "The log seems to hold an experiment, and the simulators learned from all its arms alike, treated "
                "rows included. Name the control with `addictsim experiment`, and train again."
            ]
        return []

    def _public(self, names: Collection[str]) -> list[str]:
        """Studies' names, with a number in place of one that could identify someone."""
        return [name if is_plain(name, self.find_users) else f"study {n}" for n, name in enumerate(names, 1)]

    def _home(self, name: str) -> Path:
        """The folder with a simulator's basis/ and fast weights.

        An outdated LLM keeps those that it was trained on. It needs them if its answers now stand for other bins.
        """
        built_on = [file for file in self.stage(name).needs if file.endswith(f"/{FAST_WEIGHTS}")]
        if not built_on:
            return self.path
        own = self.path / built_on[0].removesuffix(FAST_WEIGHTS)
        if not self.folder.finished("fast"):
            return own
        then, now = (load_file(home / "basis/tables.safetensors")["bins/edges"] for home in (own, self.path))
        return self.path if then.shape == now.shape and np.allclose(then, now) else own

    def _readable(self, name: str) -> Stage | None:
        """A kept study outlasts the simulator that it was made with."""
        if name.startswith(STUDY) and not self.folder.damaged(name):
            return self.folder.stages().get(name)
        return self.folder.finished(name)

    @_reading_once
    def _presented[Found: Record | None](
        self, result: Found, field: str, stage: str | None = None, path: str | None = None, **others: Any
    ) -> Found:
        """A result that shows itself. `field` is its argument of `Shared.of`, beside any `others` that it needs.

        `path` is its place in that `Shared`, if that has another name.
        """
        if result is None:
            return result
        stage = stage or field
        results: dict[str, Any] = {"trainings": self._trainings(), field.partition(".")[0]: result} | others
        outdated = stage in self.folder.outdated() or not self.folder.finished(stage)
        return presented(result, path or field, partial(Shared.of, self.audit, **results), outdated)

    def _result[Stored: Record](self, name: str, record: type[Stored]) -> Stored | None:
        if not (stage := self._readable(name)):
            return None
        file = next(file for file in stage.files if file.endswith(".json"))
        return record.model_validate_json((self.path / file).read_bytes())


def label_of(stage: str) -> str:
    """What the user calls a stage's result."""
    if stage in RESULTS:
        return RESULTS[stage][0]
    return f"the study {stage.removeprefix(STUDY)}" if stage.startswith(STUDY) else stage


def verb_of(stage: str) -> str:
    """The command that makes a stage."""
    return RESULTS[stage][1] if stage in RESULTS else "whatif" if stage.startswith(STUDY) else "train"


def default_study_name(settings: dict[str, Any]) -> str:
    """After its built-in policies. The user's own names and conditions could identify someone."""
    own = ["own"] if settings.keys() & {"feeds", "own_policies", "own_simulators"} else []
    days = [f"{length}-days"] if (length := settings["study"].get("days")) else []
    return re.sub(r"[^a-z0-9.]+", "-", "-".join([*own, *settings["study"]["policies"][:4], *days]).lower()) or "all"


def unused(name: str, taken: Collection[str]) -> str:
    """The name, with a number if it is taken. Some disks do not tell capitals from small letters."""
    lowered = {other.lower() for other in taken}
    return next(own for n in count(1) if (own := f"{name}-{n}" if n > 1 else name).lower() not in lowered)
