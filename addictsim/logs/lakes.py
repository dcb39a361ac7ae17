"""Tables whose folders also hold deleted rows: Delta Lake is read through its library, and the others are refused."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import fs

from addictsim.basics import InputError
from addictsim.store import s3

MARKERS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}
"""The subfolder in which each kind of table keeps its list of files."""

_SCHEMES = {"s3": "s3", "gcs": "gs", "abfs": "az"}


@dataclass(frozen=True)
class DeltaPart:
    """What a Delta table's log says about one of its Parquet files."""

    columns: tuple[tuple[str, str], ...]
    """Each column's name in the file and in the table. They differ under column mapping."""
    partitions: tuple[tuple[str, str | None], ...]
    deleted: bytes
    """A bit for each row, set where a deletion vector has removed it. Rows past its end are kept."""
    written_ms: int

    def kept(self, first: int, rows: int) -> np.ndarray:
        """Which of these rows of the file are still in the table."""
        bits = np.unpackbits(np.frombuffer(self.deleted[first // 8 : (first + rows) // 8 + 1] or b"\0", np.uint8))
        return np.pad(bits, (0, max(first % 8 + rows - len(bits), 0)))[first % 8 :][:rows] == 0


def table_kind(store: fs.FileSystem, marker: PurePosixPath) -> str | None:
    """The kind of table that a folder named in `MARKERS` belongs to, if any."""
    if marker.name == "metadata":  # too common a name to go by alone
        inside = store.get_file_info(fs.FileSelector(str(marker)))
        if not any(".metadata.json" in info.base_name for info in inside):
            return None
    return MARKERS[marker.name]


def live_files(store: fs.FileSystem, folder: PurePosixPath, kind: str) -> dict[PurePosixPath, DeltaPart]:
    """The files of a table's current version."""
    if kind != MARKERS["_delta_log"]:
        raise InputError(
            f"{folder.name} is an Apache {kind} table, whose folder also holds deleted rows. Export its current rows "
            f"as Parquet, or in Python give ray.data.read_{kind.lower()}(...) as the log."
        )
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    scheme = _SCHEMES.get(store.type_name, store.type_name)
    uri = f"{scheme}://{folder}" if scheme != "local" else Path(folder).as_uri()
    try:
        table = DeltaTable(uri, storage_options=s3.delta_options(store) if scheme == "s3" else None)
        actions = pa.table(table.get_add_actions())
        deleted = {
            unquote(uri.as_py()).rpartition("/")[2]: np.packbits(~mask.values.to_numpy(False)).tobytes()
            for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
            for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
        }
    except (DeltaError, OSError, pa.ArrowException) as error:
        # The library's own words can quote the log's statistics, which hold ids.
        raise InputError(
            f"{folder.name} is a Delta table whose log is damaged or needs a newer reader ({type(error).__name__}). "
            "Copy the whole table again, or export its current rows as Parquet."
        ) from error
    columns = tuple(_leaves(json.loads(table.schema().to_json())["fields"]))
    wanted = [name for name in actions.column_names if name in ("path", "modification_time", "partition")]
    files = {}
    for action in actions.select(wanted).to_pylist():
        path = folder / unquote(action["path"])
        if ":/" in action["path"] or not path.is_relative_to(folder):
            raise InputError(f"{folder.name} is a shallow clone of a Delta table. Give a deep clone, or the original.")
        values = action.get("partition") or {}
        partitions = tuple((name, None if value is None else str(value)) for name, value in values.items())
        files[path] = DeltaPart(columns, partitions, deleted.get(path.name, b""), action["modification_time"])
    return files


def _leaves(fields: list[dict[str, Any]], stored_in: str = "", named_in: str = "") -> Iterator[tuple[str, str]]:
    for field in fields:
        stored = stored_in + field["metadata"].get("delta.columnMapping.physicalName", field["name"])
        if isinstance(field["type"], dict) and "fields" in field["type"]:
            yield from _leaves(field["type"]["fields"], f"{stored}.", f"{named_in}{field['name']}.")
        else:
            yield stored, named_in + field["name"]
