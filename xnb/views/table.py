"""Records as rows, for a DataFrame or a CSV file."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from xnb.model.records import Record

_FORMULA_STARTS = tuple("=+-@\t\r\n")


def cell_rows(records: Iterable[Record]) -> list[dict[str, object]]:
    rows = []
    for record in records:
        row: dict[str, object] = {**record.config, "status": record.status, "cause": record.cause}
        row |= {k: v for k, v in sorted(record.metrics.items()) if k not in record.config}
        row["message"] = record.message
        if record.inject:
            row["inject"] = record.inject
        if record.worker:
            row |= {"worker": record.worker, "host": record.host}
        rows.append(row)
    return rows


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    names.sort(key=lambda name: name == "message")  # it is long, so it goes last
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(_as_text, names))
    writer.writerows([_as_text(row.get(name)) for name in names] for row in rows)
    return buffer.getvalue()


def _as_text(value: object) -> object:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
