"""What may leave a run. Every page, table and summary is made from a `Shared`, and never from the stored records.

Text passes only if the product wrote it or `stats.small_groups` clears it, and a figure only if enough users gave it.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from addictsim.addiction.findings import Audit
from addictsim.basics import Settings
from addictsim.evaluation import Evaluation, Reproduction
from addictsim.experiments.results import NO_EXPERIMENTS, Experiments
from addictsim.logs import InputFile, Join, LogFacts
from addictsim.report.bands import in_natural_order
from addictsim.report.donations import public_donation
from addictsim.report.experiments import public_experiment
from addictsim.stats.small_groups import MIN_USERS, public_labels
from addictsim.studies.days.results import DayStudy
from addictsim.studies.results import Study, shareable, summarise
from addictsim.training.config import TrainConfig, TrainingLog

_LISTED_FILES = 5
"""More files than this share one hash, as each may be one participant's."""
_PUBLISHERS = "HuggingFaceTB|Qwen|meta-llama|mistralai|tiiuae|google|microsoft|allenai|EleutherAI|deepseek-ai"
_PUBLIC_MODEL = re.compile(rf"({_PUBLISHERS})/[\w.-]+")


@dataclass(frozen=True)
class Shared:
    """A run's results as they may be shown. One of too few users is None, and `withheld` says so."""

    audit: Audit
    evaluation: Evaluation | None
    study: Study | None
    trainings: dict[str, TrainingLog]
    reproduction: Reproduction | None
    withheld: list[str]
    simulator_names: dict[str, str]
    """What each simulator is shown as."""
    experiments: Experiments = NO_EXPERIMENTS
    day_study: DayStudy | None = None
    """A study over days, which is not in `study`."""
    week: Evaluation | None = None
    """The evaluation's `days`. A log of whole sessions has no other `evaluation`."""
    latest: Study | DayStudy | None = None
    """The study that was last made or was asked for by name. It is `study` or `day_study`."""
    overview: Study | DayStudy | None = None
    """The study whose policies the first page ranks. It also fills the field that `latest` leaves empty."""

    @classmethod
    def of(
        cls,
        audit: Audit,
        evaluation: Evaluation | None = None,
        study: Study | DayStudy | None = None,
        trainings: dict[str, TrainingLog] | None = None,
        reproduction: Reproduction | None = None,
        experiments: Experiments = NO_EXPERIMENTS,
        overview: Study | DayStudy | None = None,
    ) -> Shared:
        """From the stored records, those of earlier releases included. `overview` is `study` unless it is given."""
        if is_few(audit):
            return cls(public_audit(audit), None, None, {}, None, [], {})
        trainings, withheld = trainings or {}, []
        stored = [
            *trainings,
            *(name for result in (evaluation, study, overview) if result for name in result.simulators),
        ]
        # The name of a user's own simulator was checked when it was given, and never starts with llm.
        public = [name for name in stored if not name.startswith("llm") or _is_product_name(name)]
        names = _numbered(stored, public, "llm-own-")
        week = Evaluation(days=evaluation.days) if evaluation and evaluation.days else None
        if evaluation and not evaluation.simulators:
            evaluation = None
        paths = [log.model for log in trainings.values()] + [
            c.model for c in (reproduction.cells if reproduction else [])
        ]
        models = _numbered(paths, filter(_PUBLIC_MODEL.fullmatch, paths), "own model ")
        if evaluation and evaluation.users < MIN_USERS:
            fix = ": raise --test-views" if evaluation.views < evaluation.held_out_views else ""
            withheld.append(f"The evaluation has fewer than {MIN_USERS} users, so its figures are not shown{fix}.")
            evaluation = reproduction = None
        latest, overview = (own and _public_study(own, names) for own in (study, overview))
        if study and not latest:
            withheld += summarise(None)
        if not (overview and len(overview.main.policies) > 1):
            overview = latest
        sessions = next((own for own in (latest, overview) if isinstance(own, Study)), None)
        day_study = next((own for own in (latest, overview) if isinstance(own, DayStudy)), None)
        if reproduction:
            cells = []
            for cell in reproduction.cells:
                name = names.get(cell.simulator, "llm-own")
                label = cell.label if name == cell.simulator else name
                cells.append(cell.model_copy(update={"simulator": name, "label": label, "model": models[cell.model]}))
            reproduction = reproduction.model_copy(update={"cells": cells})
        trainings = {
            names[name]: log.model_copy(update={"model": models[log.model]}) for name, log in trainings.items()
        }
        evaluation = _public_evaluation(evaluation, names) if evaluation else None
        experiments = experiments._replace(measured=experiments.measured and public_experiment(experiments.measured))
        results = evaluation, sessions, trainings, reproduction
        return cls(public_audit(audit), *results, withheld, names, experiments, day_study, week, latest, overview)

    def settings(self, by_stage: dict[str, Any]) -> dict[str, str]:
        """`public_settings` of each stage. An LLM's stage has the name of that simulator."""
        names = {name: self.simulator_names.get(name) if name.startswith("llm") else name for name in by_stage}
        return public_settings({public: by_stage[name] for name, public in names.items() if public})


def is_few(audit: Audit) -> bool:
    """Whether the log has so few users that no figure of it may be shown."""
    return audit.users < MIN_USERS


def public_audit(audit: Audit) -> Audit:
    """The audit with no file's name, and with no label or condition that could be one person's."""
    labels = {
        attribute: public_labels([cohort.group for cohort in audit.groups if cohort.attribute == attribute])
        for attribute in {cohort.attribute for cohort in audit.groups}
    }

    def relabelled(groups: list[Any]) -> list[Any]:
        known = [own for own in groups if own.group in labels.get(own.attribute, ())]
        renamed = [own.model_copy(update={"group": labels[own.attribute][own.group]}) for own in known]
        return in_natural_order(renamed, lambda own: (own.attribute, own.group))

    topics = [own for own in audit.carryover.content if own.attribute == "category"]
    content = in_natural_order(topics, lambda own: ("", own.name))
    content += [own for own in audit.carryover.content if own.attribute != "category"]
    carryover = audit.carryover.model_copy(update={"groups": relabelled(audit.carryover.groups), "content": content})
    changes = {"source": _public_facts(audit), "groups": relabelled(audit.groups), "carryover": carryover}
    changes["donation"] = public_donation(audit.donation) if audit.donation and not is_few(audit) else None
    if is_few(audit):  # the other cautions quote figures
        cautions = [caution for caution in audit.quality.cautions if caution.kind == "few users"]
        changes["quality"] = audit.quality.model_copy(update={"cautions": cautions})
    return audit.model_copy(update=changes)


def _public_facts(audit: Audit) -> LogFacts:
    facts, filters = audit.source, audit.source.filters
    if not filters and any(rows and "--where" in reason for reason, rows in facts.dropped.items()):
        filters = ["a condition that is not shown"]
    if is_few(audit):
        reasons = "; ".join(reason for reason, rows in facts.dropped.items() if rows)
        alerts = [f"Rows were dropped: {reasons}."] if reasons else []
        return LogFacts(rows_read=0, dataset=facts.dataset, synthetic=facts.synthetic, filters=filters, alerts=alerts)
    hashes = {f"Input {number}": file.sha256 for number, file in enumerate(facts.inputs, 1)}
    if len(hashes) > _LISTED_FILES:
        hashes = {f"{len(hashes):,} files": hashlib.sha256("".join(sorted(hashes.values())).encode()).hexdigest()}
    joins = []
    for number, join in enumerate(facts.joins, 1):
        table = join.table if join.table in ("--users", "--videos") else f"side table {number}"
        joins.append(Join(table=table, views_joined=join.views_joined, views=join.views))
    copied = {"dataset", "synthetic", "rows_read", "dropped", "timezone", "alerts"}
    copied |= {name for name, value in facts if isinstance(value, bool)}
    return LogFacts(
        **facts.model_dump(include=copied),
        inputs=[InputFile(name=name, size_bytes=0, sha256=sha256) for name, sha256 in hashes.items()],
        joins=joins,
        # Notes held file names until the facts were given alerts and filters.
        notes=facts.notes if facts.model_fields_set & {"alerts", "filters"} else [],
        filters=filters,
    )


def _public_study(study: Study | DayStudy, names: dict[str, str]) -> Study | DayStudy | None:
    if isinstance(study, DayStudy):
        return study.model_copy(update={"simulators": {names[name]: own for name, own in study.simulators.items()}})
    if shown := shareable(study, names):
        # `shareable` made these anew, so the stored study is not changed.
        for policy in (policy for found in shown.simulators.values() for policy in found.policies.values()):
            for name in in_natural_order(policy.groups, lambda name: name.partition(": ")[::2]):
                policy.groups[name] = policy.groups.pop(name)
    return shown


def _public_evaluation(evaluation: Evaluation, names: dict[str, str]) -> Evaluation:
    def renamed(versus: dict[str, Any]) -> dict[str, Any]:
        return {"versus": {names[other]: gaps for other, gaps in versus.items()}}

    simulators = {}
    for name, scores in evaluation.simulators.items():
        groups = {
            attribute: dict(
                in_natural_order(
                    zip(public_labels(list(errors)).values(), errors.values(), strict=True), lambda own: ("", own[0])
                )
            )
            for attribute, errors in scores.groups.items()
        }
        parts = {part: own.model_copy(update=renamed(own.versus)) for part, own in scores.parts.items()}
        simulators[names[name]] = scores.model_copy(update={"groups": groups, "parts": parts} | renamed(scores.versus))
    return evaluation.model_copy(update={"simulators": simulators})


def _numbered(texts: Iterable[str], public: Iterable[str], prefix: str) -> dict[str, str]:
    """Each public text as itself, and the others numbered in alphabetical order."""
    kept = {text: text for text in public}
    return kept | {text: f"{prefix}{number}" for number, text in enumerate(sorted(set(texts) - set(kept)), 1)}


def _is_product_name(simulator: str) -> bool:
    """Whether a simulator's name is made of training settings, their choices and short numbers, as a grid's are."""
    words = ["llm seed backbone only true false", *TrainConfig.model_fields]
    words += [choice for field in TrainConfig.model_fields.values() for choice in _choices(field.annotation)]
    known = set(re.split(r"[-_ ]", " ".join(words)))
    rest = [word for word in simulator.split("-") if word not in known]
    return bool(re.fullmatch(r"(\d{1,3}(\.\d{1,6})?)?", "-".join(rest)))


def public_settings(settings: dict[str, Any]) -> dict[str, str]:
    """Nested settings by dotted name: the numbers, the booleans and the fixed choices. Free text is left out."""
    choices = {
        (name, choice)
        for config in _configs(Settings)
        for name, field in config.model_fields.items()
        for choice in _choices(field.annotation)
    }

    def lines(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for name, value in values.items():
            if isinstance(value, dict):
                yield from lines(value, f"{prefix}{name}.")
            elif isinstance(value, int | float) or (isinstance(value, str) and (name, value) in choices):
                yield prefix + name, str(value).lower()

    return dict(lines(settings, ""))


def _configs(base: type[Settings]) -> list[type[Settings]]:
    return [config for child in base.__subclasses__() for config in (child, *_configs(child))]


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
