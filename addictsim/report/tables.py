"""The aggregate tables that `addictsim export` writes beside the report."""

from addictsim.addiction.findings import Audit
from addictsim.evaluation.results import Evaluation
from addictsim.report.audit_tables import audit_tables
from addictsim.report.cells import Table
from addictsim.report.sharing import Shared, is_few
from addictsim.report.simulators import evaluation_tables
from addictsim.report.study import study_tables
from addictsim.studies.results import Study


def all_tables(shared: Shared) -> dict[str, Table]:
    """Every table of a run, by name. A log of too few users has none."""
    if is_few(shared.audit):
        return {}
    tables = audit_tables(shared.audit) | (evaluation_tables(shared.evaluation) if shared.evaluation else {})
    return tables | (study_tables(shared.study) if shared.study else {})


def aggregate_tables(
    audit: Audit, evaluation: Evaluation | None = None, study: Study | None = None, outdated: bool = False
) -> dict[str, str]:
    """CSV text by file name. Save it as "utf-8-sig", or Excel will garble Chinese labels."""
    shared = Shared.of(audit, evaluation, study)
    # A file travels alone, so every row says what the report's first screen says.
    marks = {
        "Only rows with": " and ".join(shared.audit.source.filters),
        "Method": "outdated" if outdated else "",
        "Data": "synthetic" if audit.source.synthetic else "",
    }
    marks = {heading: text for heading, text in marks.items() if text}
    return {f"{name}.csv": table.marked(marks).to_csv() for name, table in all_tables(shared).items()}
