"""The aggregate tables that `addictsim export` writes beside the report."""

from typing import TYPE_CHECKING, Any

from addictsim.addiction.findings import Audit
from addictsim.report.audit_tables import audit_tables

if TYPE_CHECKING:
    from addictsim.studies.results import Study


def aggregate_tables(audit: Audit, evaluation: Any = None, study: "Study | None" = None) -> dict[str, str]:
    """CSV text by file name. Save it as "utf-8-sig", or Excel will garble Chinese labels."""
    tables = audit_tables(audit)
    return {f"{name}.csv": table.to_csv(synthetic=audit.source.synthetic) for name, table in tables.items()}
