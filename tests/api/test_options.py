"""Every option has one spelling, and works in every place where it makes sense."""

import inspect

import pytest
from helpers import CASES, made_up, write_case

import xnb
from xnb.api.magic import parse_line
from xnb.api.options import options_of

VALUES = {str: "word", int: 2, float: 2.5, bool: True}
SWEEPS = {k: VALUES[v.kind] for k, v in options_of(xnb.sweep).items() if k != "axes"}
SWEEPS |= {"progress": False, "scheduler": "tcp://127.0.0.1:8786"}
FIXED_GRID = """
    import torch, triton, triton.language as tl
    @triton.jit
    def fill(dst, BLOCK: tl.constexpr):
        tl.store(dst + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)
    out = torch.zeros(64, device="cuda")
    fill[(2,)](out, BLOCK=32)
    assert out.all()
"""


def flags(options):
    for name, value in options.items():
        yield f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
        if not isinstance(value, bool):
            yield str(value)


@pytest.fixture
def calls(monkeypatch):
    """The keywords with which xnb.sweep is called. Nothing is run."""
    seen = []

    def record(case, axes=None, **options):
        seen.append(options | ({"axes": axes} if axes else {}))
        return made_up({"n": [1]}, lambda n: "pass")

    record.__signature__ = inspect.signature(xnb.sweep)
    monkeypatch.setattr("xnb.api.sweeping.sweep", record)
    monkeypatch.setattr("xnb.probes.probe.sweep", record)
    return seen


def test_the_table_has_each_keyword_of_a_sweep():
    assert inspect.signature(xnb.sweep).parameters.keys() - SWEEPS.keys() == {
        "case",
        "axes",
        "args",
    }


def test_the_magic_takes_each_option_in_both_spellings():
    for line in (flags(SWEEPS), (f"{name}={value}" for name, value in SWEEPS.items())):
        assert parse_line(" ".join(line), {}) == ({}, SWEEPS)
    assert parse_line("--axis timeout=1,2", {}) == ({"timeout": [1, 2]}, {})


def test_the_command_line_takes_each_option(calls, shell):
    assert shell("sweep", CASES / "unmasked_tail.py", *flags(SWEEPS))[0] == 0
    assert calls == [SWEEPS | {"args": []}]


def test_no_option_becomes_an_axis_of_a_probe(calls, shell):
    options = {name: value for name, value in SWEEPS.items() if name not in ("kernel", "grid")}
    xnb.probes.float64(**options)
    assert shell("probe", "float64", *flags(options))[0] == 0
    assert calls == [options, options]


@pytest.mark.parametrize(
    ("command", "function"),
    [("hunt", xnb.hunt), ("triage", xnb.triage), ("isolate", xnb.Sweep.isolate)],
)
def test_a_command_offers_and_its_function_explains_each_option(command, function, shell, capsys):
    with pytest.raises(SystemExit):
        shell(command, "--help")
    offered = capsys.readouterr().out
    named = inspect.signature(function).parameters.keys() - {"self", "files"}
    spelt = {"axes": "axis", "progress": "no-progress"}
    assert named and all(f"--{spelt.get(n, n.replace('_', '-'))}" in offered for n in named)


def test_help_explains_each_argument_of_a_sweep():
    assert all(
        f"\n{name}: " in xnb.sweep.__doc__ for name in inspect.signature(xnb.sweep).parameters
    )


@pytest.mark.parametrize("option", [{"timeout": 0}, {"repeats": 1.5}, {"search": "edge"}])
def test_a_bad_value_is_refused_before_anything_is_read(option):
    with pytest.raises(xnb.XnbError, match=f"^{min(option)} "):
        xnb.sweep("missing.py", **option)


def test_diagnose_is_an_option_of_a_sweep():
    axes = {"BLOCK": [512, 1024], "num_warps": 4, "n": 8704}
    sweep = xnb.sweep(CASES / "unmasked_tail.py", axes, target="interpreter", diagnose=True)
    assert [finding.blame for finding in sweep.findings] == ["kernel"]


def test_grid_is_an_option_of_a_sweep(tmp_path):
    script = write_case(tmp_path, FIXED_GRID, "fill.py")
    how = {"axes": {"BLOCK": 16}, "target": "interpreter"}
    assert xnb.sweep(script, grid="(1,)", **how).failed
    assert xnb.sweep(script, grid="(64 // BLOCK,)", **how).cell().status == "pass"
    with pytest.raises(xnb.XnbError, match="grid= is for a script"):
        xnb.sweep(CASES / "unmasked_tail.py", grid="(1,)")


def test_findings_are_an_attribute_that_can_also_be_called():
    sweep, checkup = xnb.recorded("cuda-unmasked_tail"), xnb.recorded("cuda-checkup")
    for result in (sweep, xnb.Suite([sweep]), checkup):
        assert result.findings[0] is result.findings()[0]
