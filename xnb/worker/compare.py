"""Output against reference. No tolerance depends on a tensor's length."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from xnb.targets.backends.poison import is_poison

RTOL = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
Outputs = dict[str, torch.Tensor]


@dataclass
class Difference:
    """One output that is not identical to its reference. The tensors are flat and widened."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    got: torch.Tensor
    want: torch.Tensor
    wrong: torch.Tensor
    unwritten: torch.Tensor
    max_abs_error: float  # over the finite values
    typical: float
    rtol: float
    atol: float


def mismatch_in_form(got: Outputs, want: Outputs) -> tuple[str, str] | None:
    """A cause and a message, if the values cannot even be compared."""
    if not got:
        return "no_output", "launch returned no tensor. Return the kernel's output."
    if got.keys() != want.keys():
        return "shape_mismatch", f"launch returned {list(got)}, and the reference {list(want)}."
    for name, tensor in got.items():
        if tensor.shape != want[name].shape:
            shapes = f"{tuple(tensor.shape)}, and the reference {tuple(want[name].shape)}"
            return "shape_mismatch", f"{name} has shape {shapes}."
        if tensor.dtype != want[name].dtype:
            return "dtype_mismatch", (
                f"{name} is {tensor.dtype}, and the reference {want[name].dtype}. "
                f"If that is meant, end reference with .to({tensor.dtype})."
            )
    return None


def differences(
    got: Outputs, want: Outputs, tol: dict[str, float], *, want_is_sound: bool = True
) -> list[Difference]:
    """`want_is_sound` is false when `want` came from the same kernel, and may be unwritten too."""
    found = (_difference(name, got[name], want[name], tol, want_is_sound) for name in got)
    return [difference for difference in found if difference is not None]


def agree(got: Outputs, want: Outputs, tol: dict[str, float]) -> bool:
    return not (
        mismatch_in_form(got, want) or any(d.wrong.any() for d in differences(got, want, tol))
    )


def _difference(
    name: str, got: torch.Tensor, want: torch.Tensor, tol: dict[str, float], want_is_sound: bool
) -> Difference | None:
    if got.is_complex():
        got, want = (torch.view_as_real(each.resolve_conj()) for each in (got, want))
    dtype, shape = got.dtype, tuple(got.shape)
    unwritten = is_poison(got)  # before any copy, which would make a marked bool True
    # In a narrow integer the mark is an everyday value, so there it cannot accuse alone.
    mark_is_rare = dtype in (*RTOL, torch.bool) or got.element_size() >= 4
    if (marked := bool(unwritten.any())) and (want_is_sound or not mark_is_rare):
        unwritten &= ~is_poison(want)
    got, want, unwritten = got.flatten(), want.flatten(), unwritten.flatten()
    if dtype != torch.bool and not (marked and unwritten.any()) and _identical(got, want):
        return None
    rtol = atol = typical = 0.0
    if dtype.is_floating_point:
        got, want = got.double(), want.double()
        sample = want[:: want.numel() // 100_000 + 1].abs()
        sample = sample[sample.isfinite() & (sample > 0)]
        typical = sample.median().item() if sample.numel() else 1.0
        # A fixed atol would pass zeros for a long softmax, whose values are all tiny.
        default = RTOL.get(dtype, torch.finfo(dtype).eps)
        floor = torch.finfo(dtype).tiny * torch.finfo(dtype).eps  # the smallest step
        rtol, atol = (
            tol.get("rtol", default),
            tol.get("atol", max(min(default, RTOL[torch.bfloat16]) * typical, floor)),
        )
        wrong = ~torch.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)
    else:
        got, want = got.long(), want.long()
        wrong = got != want
    error = (got - want).double().abs().nan_to_num(0, 0, 0).max().item() if got.numel() else 0.0
    return Difference(
        name, dtype, shape, got, want, wrong | unwritten, unwritten, error, typical, rtol, atol
    )


def _identical(got: torch.Tensor, want: torch.Tensor) -> bool:
    if got.element_size() == 1:  # torch cannot compare float8
        got, want = got.view(torch.uint8), want.view(torch.uint8)
    return torch.equal(got, want)
