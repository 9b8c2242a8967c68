"""Describe stray accesses, and plan the search for a read that does no visible harm."""

from __future__ import annotations

from xnb.findings import edges
from xnb.findings.markdown import code
from xnb.model import strays
from xnb.model.axes import Config, describe, is_pow2, key_of
from xnb.model.records import Record, Run
from xnb.model.strays import Stray

_MAX_SEARCHES = 8


def words(stray: Stray) -> str:
    return strays.describe(stray, code)


def hidden(run: Run) -> list[tuple[Record, Stray]]:
    """Return the good configurations that stray in the interpreter, one for each line."""
    found: dict[str, tuple[Record, Stray]] = {}
    for key, controls in run.controls.items():
        record, stray = run.cells.get(key), controls["interpreter"].get("stray")
        if record and record.good and stray:
            found.setdefault(str(stray.get("place")), (record, stray))
    return list(found.values())


def to_search(run: Run) -> list[Config]:
    """Choose a good configuration for each set of kernels, with a partial tile if there is one."""
    case = run.header["case"]
    oracle_has_looked = run.abilities.runs and not case.get("has_reference")
    if oracle_has_looked or not run.abilities.compiles or "compile_only" in case:
        return []
    by_kernels: dict[frozenset[str], list[Record]] = {}
    for record in run.records:
        if record.good and record.kernels:
            names = frozenset(kernel["name"] for kernel in record.kernels)
            by_kernels.setdefault(names, []).append(record)
    chosen = [max(each, key=lambda r: _promise(run, r)) for each in by_kernels.values()]
    return [r.config for r in chosen[:_MAX_SEARCHES] if key_of(r.config) not in run.controls]


def _promise(run: Run, record: Record) -> tuple[int, float, float]:
    """Rank by the number of partial tiles, and then small inputs and large tiles, which are quick."""
    numbers = {
        k: v for k, v in record.config.items() if type(v) is int and not k.startswith("num_")
    }
    sizes = [value for name, value in numbers.items() if edges.is_problem(run, name)]
    tiles = [v for k, v in numbers.items() if is_pow2(v) and not edges.is_problem(run, k)]
    partial = sum(size % tile != 0 for size in sizes for tile in tiles)
    return partial, -sum(sizes), sum(tiles)


def unfinished(run: Run) -> list[str]:
    """Say where the search for a stray read gave no answer."""
    for key, controls in run.controls.items():
        record, control = run.cells.get(key), controls["interpreter"]
        if record and record.good and control["status"] != "pass" and "stray" not in control:
            why = "was too slow" if control["status"] == "timeout" else "could not run it"
            return [
                f"A read out of bounds is not ruled out: with {code(describe(record.config))}, "
                f"Triton's interpreter {why}."
            ]
    return []
