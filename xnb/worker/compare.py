"""Compare outputs with their references. No tolerance depends on a tensor's length."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch

from xnb.model.lanes import output_name
from xnb.worker.poison import as_integers, is_poison

RTOL = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
CHUNK = 1 << 18  # elements that are widened at a time: a whole output might not fit in memory
Outputs = dict[str, torch.Tensor]


class ErrorSize(NamedTuple):
    largest: float
    norm: float  # the root of the sum of squares, which tells a bias from a few unlucky values


@dataclass
class Difference:
    """One output that is not identical to its reference. The tensors are flat."""

    name: str
    shape: tuple[int, ...]
    got: torch.Tensor
    want: torch.Tensor
    wrong: torch.Tensor
    unwritten: torch.Tensor | None  # part of `wrong`; None if all was written
    count: int = 0  # of wrong values
    unwritten_count: int = 0
    unequal: int = 0  # the values that differ at all, within the tolerance or not
    max_abs_error: float = 0.0  # over the finite values
    squared_error: float = 0.0  # their sum
    has_no_size: bool = False  # a wrong value or its reference is not finite
    typical: float = 0.0  # the reference's median magnitude
    rtol: float = 0.0
    atol: float = 0.0

    @property
    def dtype(self) -> torch.dtype:
        return self.got.dtype

    @property
    def size(self) -> ErrorSize:
        """The error, which is infinite if a wrong value is not finite or was never written."""
        if self.unwritten_count or self.has_no_size:
            return ErrorSize(math.inf, math.inf)
        return ErrorSize(self.max_abs_error, math.sqrt(self.squared_error))

    def values_at(self, index: torch.Tensor | slice) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the result and the reference there, as float64 or int64."""
        return _widened(self.got, index), _widened(self.want, index)


def tolerance_for_interpreter(tensors: Iterable[torch.Tensor]) -> dict[str, float]:
    """Allow more for float32: the interpreter rounds too, and cancelling terms lose digits."""
    kinds = {each.dtype for each in tensors if each.is_floating_point()}
    return {"rtol": 2e-4} if kinds == {torch.float32} else {}


def chunks(length: int) -> Iterator[slice]:
    return (slice(start, min(start + CHUNK, length)) for start in range(0, length, CHUNK))


def _widened(flat: torch.Tensor, index: torch.Tensor | slice) -> torch.Tensor:
    values = as_integers(flat)[index].view(flat.dtype)  # torch cannot index every dtype
    return values.double() if flat.is_floating_point() else values.long()


def mismatch_in_form(got: Outputs, want: Outputs) -> tuple[str, str] | None:
    """Return a cause and a message, if the values cannot even be compared."""
    if not got:
        return "no_output", "launch returned no tensor. Return the kernel's output."
    if got.keys() != want.keys():
        returned, expected = (list(map(output_name, each)) for each in (got, want))
        return "shape_mismatch", f"launch returned {returned}, and the reference {expected}."
    for name, tensor in got.items():
        if tensor.shape != want[name].shape:
            shapes = f"{tuple(tensor.shape)}, and the reference {tuple(want[name].shape)}"
            return "shape_mismatch", f"{output_name(name)} has shape {shapes}."
        if tensor.dtype != want[name].dtype:
            return "dtype_mismatch", (
                f"{output_name(name)} is {tensor.dtype}, and the reference {want[name].dtype}. "
                f"If that is meant, end reference with .to({tensor.dtype})."
            )
    return None


def differences(
    got: Outputs, want: Outputs, tol: dict[str, float], *, want_is_sound: bool = True
) -> list[Difference]:
    """List the outputs that differ. `want` is not sound if parts of it may be unwritten too."""
    found = (_difference(name, got[name], want[name], tol, want_is_sound) for name in got)
    return [difference for difference in found if difference is not None]


def agree(got: Outputs, want: Outputs, tol: dict[str, float]) -> bool:
    return not (mismatch_in_form(got, want) or any(d.count for d in differences(got, want, tol)))


def _difference(
    name: str, got: torch.Tensor, want: torch.Tensor, tol: dict[str, float], want_is_sound: bool
) -> Difference | None:
    if got.is_complex():
        got, want = (torch.view_as_real(each.resolve_conj()) for each in (got, want))
    shape = tuple(got.shape)
    # As integers, since a copy would make a marked bool True.
    got, want = (as_integers(each).flatten().view(each.dtype) for each in (got, want))
    identical = got.dtype != torch.bool and _identical(got, want)
    if identical and got.dtype in RTOL:  # their mark is a NaN, which equals nothing
        return None
    unwritten = _unwritten(got, want, want_is_sound)
    if identical and unwritten is None:
        return None
    found = Difference(name, shape, got, want, torch.zeros(len(got), dtype=torch.bool), unwritten)
    if got.is_floating_point():
        found.typical = _typical_magnitude(want)
        found.rtol, found.atol = _tolerances(got.dtype, found.typical, tol)
    for part in chunks(len(got)):
        _compare_part(found, part)
    if unwritten is not None:
        found.wrong |= unwritten
        found.unwritten_count = int(unwritten.count_nonzero())
    found.count = int(found.wrong.count_nonzero())
    return found


def _unwritten(got: torch.Tensor, want: torch.Tensor, want_is_sound: bool) -> torch.Tensor | None:
    marked = is_poison(got)
    # In a narrow integer the mark is an everyday value, so there it cannot accuse alone.
    mark_is_rare = got.dtype in (*RTOL, torch.bool) or got.element_size() >= 4
    if not marked.count_nonzero():
        return None
    if want_is_sound or not mark_is_rare:
        marked &= is_poison(want).logical_not_()
    return marked if marked.count_nonzero() else None


def _typical_magnitude(want: torch.Tensor) -> float:
    sample = _widened(want, slice(None, None, len(want) // 100_000 + 1)).abs()
    sample = sample[sample.isfinite() & (sample > 0)]
    return sample.median().item() if len(sample) else 1.0


def _tolerances(dtype: torch.dtype, typical: float, tol: dict[str, float]) -> tuple[float, float]:
    rtol = RTOL.get(dtype, torch.finfo(dtype).eps)
    smallest_step = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    # A fixed atol would pass zeros for a long softmax, whose values are all tiny.
    atol = max(min(rtol, RTOL[torch.bfloat16]) * typical, smallest_step)
    return tol.get("rtol", rtol), tol.get("atol", atol)


def _compare_part(found: Difference, part: slice) -> None:
    if found.dtype != torch.bool and _identical(found.got[part], found.want[part]):
        return
    got, want = found.values_at(part)
    unequal = got != want
    error = (got - want).double().abs_()
    if not found.dtype.is_floating_point:
        found.wrong[part] = unequal
    elif error.amax().isfinite():  # then this is isclose, in a third of its time
        found.wrong[part] = error > want.abs().mul_(found.rtol).add_(found.atol)
    else:
        found.wrong[part] = ~torch.isclose(got, want, found.rtol, found.atol, equal_nan=True)
        found.has_no_size |= bool((found.wrong[part] & ~error.isfinite()).any())
        error.nan_to_num_(0, 0, 0)
    found.squared_error += error.dot(error).item()
    found.unequal += int(unequal.count_nonzero())
    found.max_abs_error = max(found.max_abs_error, error.amax().item())


def _identical(got: torch.Tensor, want: torch.Tensor) -> bool:
    if got.element_size() == 1:  # torch cannot compare float8
        got, want = got.view(torch.uint8), want.view(torch.uint8)
    return torch.equal(got, want)
