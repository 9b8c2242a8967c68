"""A workaround as blocks of text: the patch, its proof and its cost, or what was tried."""

from __future__ import annotations

import re
from dataclasses import replace

from xnb.findings.blocks import Block, bullets, listing, paragraph, stacked, table
from xnb.findings.markdown import code, plain
from xnb.findings.wording import counted
from xnb.model.axes import describe, key_of
from xnb.model.faults import KNOWN_FAULTS
from xnb.model.records import Record, Run
from xnb.model.workaround import Cost, Proven

_MAX_TRIED = 12
_NOT_PROSE = re.compile(r"[^A-Za-z0-9 ,.:;()'-]")


def with_patch(run: Run, found: Proven) -> Run:
    """Return the sweep as it went with the patch."""
    cells = {key_of(each["config"]): Record.from_json(each) for each in found["after"]}
    return replace(run, cells=cells, controls={}, trials=[], isolations={}, workaround=None)


def workaround_blocks(run: Run) -> list[Block]:
    if not (stored := run.workaround):
        return []
    if not stored["found"]:
        tried = [_words(f"{name}: {why}.") for name, why in stored["tried"].items()]
        count = f"xnb tried {counted(len(tried), 'change')}." if tried else ""
        said = paragraph(f"{count} {_words(stored['note'])}".strip(), bold="xnb has no patch.")
        if len(tried) > _MAX_TRIED:
            tried[_MAX_TRIED:] = [f"`--json` lists {len(tried) - _MAX_TRIED:,} more."]
        return [stacked(said, bullets(tried))]
    best, *others = stored["found"]
    known = sorted({each.get("known", "") for each in run.controls.values()} & KNOWN_FAULTS.keys())
    like = [f"The failure is like the known fault {name}: {KNOWN_FAULTS[name]}." for name in known]
    blocks = [paragraph(" ".join([*like, _changes(best)]), bold=headline(run, best))]
    if best["cells"]:
        for name, text in best["cells"].items():
            blocks += [paragraph(f"The new {plain(name)}:"), listing(text, "python")]
    else:
        blocks.append(listing(best["diff"].replace("\r\n", "\n").rstrip("\n"), "diff"))
    blocks.append(bullets(_proof(run, best)))
    if others or best["cost"].keys() - {"config"}:
        blocks.append(_costs(run, stored["found"]))
    return blocks


def headline(run: Run, found: Proven) -> str:
    after = with_patch(run, found).cells
    failures = sum(record.failed for key, record in run.cells.items() if key in after)
    fixed = {1: "the failure", 2: "both failures"}.get(failures, f"all {failures:,} failures")
    said = f"The patch fixes {fixed}."
    if len(after) > 1:
        verb = "pass" if run.abilities.runs else "compile"
        said += f" {len(after):,} configurations {verb} with it."
    if untried := sum(r.status != "invalid" for key, r in run.cells.items() if key not in after):
        said += f" {untried:,} more were not tried with it."
    return f"SIMULATED: {said}" if run.header["target"]["inject"] else said


def _changes(found: Proven) -> str:
    said = []
    for change in found["changes"]:
        place = f"line {change['line']} of {code(change['file'])}"
        said.append(f"At {place}: {_words(change['what'])}.")
        if change["same_if"]:
            said.append(f"That keeps the meaning if {_words(change['same_if'])}.")
    return " ".join(said)


def _words(stored: str) -> str:
    """Keep a stored phrase's code spans, and let nothing else in it act as Markdown."""
    parts = stored.split("`")
    return "".join(code(e) if at % 2 else _NOT_PROSE.sub(" ", e) for at, e in enumerate(parts))


def _proof(run: Run, found: Proven) -> list[str]:
    said = []
    if found["is_interpreted"]:
        said.append("In the interpreter it gives the original's results, and has no new defect.")
    verb = "passes" if run.abilities.runs else "compiles"
    if found["edges"]:
        sizes = counted(found["edges"], "new size")
        said.append(f"It {verb} at {sizes} at the edges too, and in a fresh process.")
    else:
        said.append(f"It {verb} in a fresh process too. No other size could be tried.")
    if found["sets"]:
        said.append(f"The patch sets {', '.join(map(code, found['sets']))}, so that was not swept.")
    if not run.abilities.on_device:
        said.append("Nothing ran on a GPU, so its cost in time is not known.")
    return said


def _costs(run: Run, found: list[Proven]) -> Block:
    """Tabulate each proven patch, beside a configuration that worked without one and the failure."""
    rows = [(" and ".join(_words(c["what"]) for c in f["changes"]), f["cost"]) for f in found]
    if baseline := found[0]["baseline"]:
        rows.append(("none, where it works", baseline))
    cured = found[0]["cost"]["config"].items()
    failing = (each for each in run.records if each.failed and cured <= each.config.items())
    if (failure := next(failing, None)) and (spills := failure.metrics.get("spill_bytes")):
        rows.append(("none, where it fails", Cost(config=failure.config, spill_bytes=spills)))
    heading = ["change", "configuration", "time", "spills"]
    cells = [[what, *_figures(cost)] for what, cost in rows]
    kept = [at for at in range(len(heading)) if any(row[at] for row in cells)]
    return table([[row[at] for at in kept] for row in (heading, *cells)])


def _figures(cost: Cost) -> list[str]:
    return [
        code(describe(cost["config"])) if cost["config"] else "",
        f"{cost['run_ms']:.3g} ms" if "run_ms" in cost else "",
        f"{cost['spill_bytes']:,.0f} bytes" if "spill_bytes" in cost else "",
    ]
