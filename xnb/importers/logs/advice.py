"""Fit an error's meaning and advice to the vendor, and to what the log already shows."""

from __future__ import annotations

import re

from xnb.findings.known_errors import Advice, Match
from xnb.importers.logs.errors import DEATHS, LoggedError, Scene
from xnb.model.vendors import INTEL, KUNLUNXIN, NVIDIA

_TABLE_NAMES = {INTEL.name: "intel"}
_OWNERS = {"intel": "Intel's", KUNLUNXIN.name: "Kunlunxin's"}
_ANY_TARGET = re.compile(r"\{((intel|cuda)-\w+)\}`")  # a blank, with an example of its vendor


def advise(fault: LoggedError, log: Scene, vendor: str | None, target: str | None) -> Match:
    """Return the error with its advice. `log` is the whole text, and `vendor` is whose it is."""
    entry = fault.entry
    own = entry.get("vendor") or fault.scene.vendor
    # Other vendors print CUDA's errors too.
    if own and (vendor is None or own != NVIDIA.name):
        vendor = own
    vendor = _TABLE_NAMES.get(vendor or "", vendor or "unknown")
    facts = "".join(f"{name} = {value};" for name, value in (fault.figures | fault.config).items())
    # A test's report stands alone. Elsewhere, the rest of the text may tell of the same failure.
    scene = fault.scene if fault.scene.test else log

    def shown(pattern: str) -> bool:
        return bool(re.search(pattern, facts)) or scene.says(pattern)

    def applies(item: Advice) -> bool:
        return (
            vendor in item.get("vendors", [vendor])
            and ("if" not in item or shown(item["if"]))
            and not ("unless" in item and shown(item["unless"]))
        )

    def filled(blank: re.Match[str]) -> str:
        is_known = target and target.startswith(blank[2])
        return f"{target}`" if is_known else f"{blank[1]}` (or your GPU's target)"

    def fitted(items: list[str | Advice]) -> tuple[str, ...]:
        advice = (Advice(text=item) if isinstance(item, str) else item for item in items)
        return tuple(_ANY_TARGET.sub(filled, item["text"]) for item in advice if applies(item))

    return Match(
        entry["cause"],
        entry.get("status"),
        _meaning(fault, vendor),
        fault.line,
        fault.figures,
        fitted(entry["likely_causes"]),
        fitted(entry.get("remedies", [])),
        fitted(entry.get("commands", [])),
        config=fault.config,
        tests=tuple(dict.fromkeys(fault.tests)),
    )


def _meaning(fault: LoggedError, vendor: str) -> str:
    figures = fault.figures
    if fault.entry["cause"] in DEATHS and "stage" in figures:
        return f"{_OWNERS.get(vendor, 'The')} compiler crashed in `make_{figures['stage']}`."
    places = [f"the {key} `{figures[key]}`" for key in ("pass", "stage") if key in figures]
    where = f" It happened in {', in '.join(places)}." if places else ""
    return fault.entry["meaning"] + where
