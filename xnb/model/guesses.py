"""What xnb reads from a vendor's source text, under its names in a header's `environment`."""

from __future__ import annotations

from collections.abc import Mapping

NOT_FOUND = "not found in Triton's source"
_IF_NOT_FOUND = {
    "spill_unit": "the unit of `n_spills` in this Triton's source, so it gives no `spill_bytes`",
    "grf_rebuild": (
        "in this Triton's source when its driver builds a kernel again with large GRF, so it gives "
        "only the first build. A GPU may run the second"
    ),
    "grf_modes": "the values of `grf_mode` in this Triton's source, so it passes them on as given",
}


def caveats(environment: Mapping[str, str]) -> list[str]:
    return [
        f"xnb did not find {what}."
        for name, what in _IF_NOT_FOUND.items()
        if NOT_FOUND in environment.get(name, "")
    ]
