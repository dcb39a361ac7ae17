"""The aggregate tables that `addictsim export` writes beside the report."""

from addictsim.addiction.findings import Audit
from addictsim.evaluation.results import Evaluation
from addictsim.report.audit_tables import audit_tables
from addictsim.report.cells import Table
from addictsim.report.simulators import evaluation_tables
from addictsim.report.study import study_tables
from addictsim.studies.results import Study


def all_tables(audit: Audit, evaluation: Evaluation | None, study: Study | None) -> dict[str, Table]:
    tables = audit_tables(audit) | (evaluation_tables(evaluation) if evaluation else {})
    return tables | (study_tables(study) if study else {})


def aggregate_tables(audit: Audit, evaluation: Evaluation | None = None, study: Study | None = None) -> dict[str, str]:
    """CSV text by file name. Save it as "utf-8-sig", or Excel will garble Chinese labels."""
    tables = all_tables(audit, evaluation, study)
    return {f"{name}.csv": table.to_csv(synthetic=audit.source.synthetic) for name, table in tables.items()}
