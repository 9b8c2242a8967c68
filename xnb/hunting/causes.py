"""Tell which alarms have one cause."""

from __future__ import annotations

import re

from xnb.findings.known_errors import recognise
from xnb.findings.signature import WRONG_VALUES, signature_of
from xnb.hunting.log import Cause
from xnb.hunting.operations import OFFSETS
from xnb.hunting.program import GeneratedKernel, Statement
from xnb.model.records import Record

_PLAIN = {"load", "store", "tile"}  # the families that every kernel has
_INCIDENTAL = {"mask", "cast"}  # they mostly only feed the operation that goes wrong
# Each of these has a rule of its own in the compiler's analysis of offsets.
_ON_OFFSETS = {each.name for each in OFFSETS if not each.name.startswith(("shifted", "strided"))}


def is_plain(statement: Statement) -> bool:
    return statement.operation.family in _PLAIN


def _traits(statement: Statement) -> dict[str, str]:
    """Return a statement's ingredients, each with its family."""
    operation = statement.operation
    found = {operation.name: operation.family}
    if operation.family == "masked load" and statement.value:
        found = {f"{operation.name} of {statement.value.dtype}": operation.family}
    if re.search(r"v\d+\[(:, )?None", statement.texts["triton"]):
        found["broadcast"] = "broadcast"
    return found


def _ingredients(program: GeneratedKernel) -> dict[str, str]:
    parts = [each for each in program.parts if not is_plain(each)]
    return {name: family for each in parts for name, family in _traits(each).items()}


def ingredients(program: GeneratedKernel) -> set[str]:
    return set(_ingredients(program))


def failure_of(record: Record) -> str:
    """Word a failure so that those that are alike are equal. A flaky one counts as wrong."""
    if record.status in WRONG_VALUES:
        return "wrong"
    signature = signature_of(record)
    return " ".join(filter(None, [signature.status, signature.cause, *_places(record)]))


def _places(record: Record) -> list[str]:
    """Name the pass, and its assertion or else what its error names, such as an instruction."""
    signature = signature_of(record)
    places = [each for each in (signature.compiler_pass, signature.place) if each]
    if signature.place or record.phase != "compile" or not (error := recognise(record.message)):
        return places
    return places + [each for each in error.figures.values() if isinstance(each, str)]


def cause_of(program: GeneratedKernel, record: Record, known: str | None) -> Cause:
    """Describe the cause of a reduced kernel's failure. All that is left in it is needed."""
    found = _ingredients(program)
    found = {name: each for name, each in found.items() if each not in _INCIDENTAL} or found
    families = set(found.values()) - {"arithmetic"} or set(found.values())
    return Cause(failure_of(record), bool(_places(record)), sorted(found), sorted(families), known)


def are_alike(one: Cause, other: Cause) -> bool:
    if one.known and other.known:
        return one.known == other.known
    if one.is_placed or other.is_placed:
        return one.failure == other.failure
    smaller, larger = sorted((set(one.ingredients), set(other.ingredients)), key=len)
    if smaller & larger & _ON_OFFSETS:  # a wrong rule gives a bad address here, a bad value there
        return True
    if one.failure != other.failure:
        return False
    if smaller and smaller <= larger:
        return True
    if (smaller | larger) & _ON_OFFSETS:
        return False
    fewer, more = sorted((set(one.families), set(other.families)), key=len)
    same_passes = bool(one.passes) and one.passes == other.passes
    return fewer == more or (same_passes and bool(fewer) and fewer <= more)
