"""Results files, case files and axis values, as people really leave them."""

import contextlib
import json
import resource
import struct
import subprocess
import sys

import pytest
from helpers import CASES, ROOT, made_up, write_results
from hypothesis import given
from hypothesis import strategies as st

import xnb
from xnb.ir import spirv
from xnb.model.axes import clean_values
from xnb.store import journal
from xnb.store.lines import cell_lines, lines_of

FORMAT_1 = ROOT / "tests" / "results" / "format-1.jsonl"
FORMAT_2 = FORMAT_1.with_name("format-2.jsonl")
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": lambda text: text.rstrip().encode(),
}


def test_format_1_opens_whole():
    """Never regenerate this file: every later version must open it as it is."""
    sweep = xnb.load(FORMAT_1)
    assert sweep.df.status.value_counts().to_dict() == {"pass": 2, "wrong": 1, "compile_error": 1}
    assert [finding.blame for finding in sweep.findings()] == ["compiler", "compiler"]
    assert sweep.cell(GRAND_TOTAL=True).lanes[0]["count"] == 24
    assert "tt.func" in sweep.ir()["totals_so_far.ttir"]


def test_format_2_opens_whole():
    """Never regenerate this file either."""
    sweep = xnb.load(FORMAT_2)
    (finding,) = sweep.findings
    assert (finding.count, finding.line, finding.known) == (10, 9, "R1")
    assert sweep.run.trials and "`coalesce`" in repr(sweep) and "fixes all 10" in repr(sweep)


@pytest.mark.parametrize(
    "file",
    [FORMAT_1, FORMAT_2, *sorted(ROOT.glob("data/sweeps/*.jsonl"))],
    ids=lambda file: file.stem,
)
def test_loading_keeps_every_stored_line_and_adds_only_bounds(file):
    opened = [line for run in journal.read_runs(file) for line in lines_of(run)]
    as_stored = json.loads(json.dumps(opened))
    for digest in (each for line in as_stored for each in line.get("lanes", [])):
        if "first" not in digest:  # it is older than `bounds`
            digest.pop("bounds", None)
    for line in map(json.loads, file.read_text().splitlines()):
        for kind in line.keys() & {"trials", "isolation"}:  # format 1 kept these in a plan
            line = {"kind": kind, "run": line["run"], kind: line[kind]}
        assert line in as_stored


def loaded_record(tmp_path, **fields):
    sweep = made_up({"n": [1]}, lambda n: fields)
    return xnb.load(write_results(sweep, tmp_path / "out.jsonl")).cell()


@pytest.mark.parametrize(
    ("runs", "count", "bounds"),
    [
        ([[65, 66], [130, 131]], 4, [(1, 2), (1, 3)]),
        ([[62, 65]], 4, [(0, 1), (0, 63)]),
        ([[65, 66]], 4, None),  # there are more runs than were stored
    ],
)
def test_an_older_digest_gets_the_bounds_that_its_runs_prove(runs, count, bounds, tmp_path):
    digest = xnb.load(FORMAT_1).cell(GRAND_TOTAL=True).lanes[0]
    digest |= {"shape": [4, 64], "total": 256, "runs": runs, "count": count}
    digest.pop("bounds", None)
    assert loaded_record(tmp_path, status="wrong", lanes=[digest]).lanes[0].get("bounds") == bounds


def test_an_older_failure_of_the_cpu_runtime_is_no_fault(tmp_path):
    record = loaded_record(tmp_path, status="compile_error", stage="opencl")
    assert (record.status, record.cause) == ("invalid", "cpu_runtime")


@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_that_an_editor_saved_can_be_added_to(how, tmp_path):
    sweep = made_up({"n": [1, 2]}, lambda n: "pass")
    *lines, last = lines_of(sweep.run)
    (file := tmp_path / "out.jsonl").write_bytes(SAVED_AS[how](journal.dump(*lines)))
    with contextlib.closing(journal.Store(file)) as store:
        store.append(last)
    assert len(xnb.load(file)) == 2


@pytest.mark.parametrize("how", SAVED_AS)
def test_files_as_editors_save_them(how, tmp_path):
    for original in (FORMAT_1, CASES / "dot_tf32.py"):
        (tmp_path / original.name).write_bytes(SAVED_AS[how](original.read_text()))
    assert xnb.load(tmp_path / FORMAT_1.name).to_json() == xnb.load(FORMAT_1).to_json()
    source = xnb.Case.from_file(tmp_path / "dot_tf32.py").source
    assert source.strip() == (CASES / "dot_tf32.py").read_text().strip()


@pytest.mark.parametrize(
    "reshape",
    [
        lambda text: f"```json\n# mine\n{text}```\n",
        lambda text: "[\n" + text.strip().replace("\n", ",\n") + "\n]",
        lambda text: text.replace('"count":24', '"count":24.0'),
    ],
)
def test_results_as_people_paste_them(reshape, tmp_path):
    (tmp_path / "out.jsonl").write_text(reshape(FORMAT_1.read_text()))
    assert xnb.load(tmp_path / "out.jsonl").to_json() == xnb.load(FORMAT_1).to_json()


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda line: json.dumps(json.loads(line, parse_int=float)),
        lambda line: json.dumps(json.loads(line), sort_keys=True),
    ],
)
def test_results_as_json_tools_rewrite_them(rewrite, tmp_path):
    lines = map(rewrite, FORMAT_1.read_text().splitlines())
    (tmp_path / "out.jsonl").write_text("\n".join(lines))
    rewritten, clean = xnb.load(tmp_path / "out.jsonl"), xnb.load(FORMAT_1)
    assert (str(rewritten), list(rewritten.df)) == (str(clean), list(clean.df))


def test_a_case_pasted_with_its_fence(tmp_path):
    text = (CASES / "dot_tf32.py").read_text()
    (tmp_path / "case.py").write_text(f"```python\n{text.replace('    ', chr(160) * 4)}```\n")
    assert xnb.Case.from_file(tmp_path / "case.py").source == text


@pytest.mark.parametrize("cut", [1, 2, 40])
def test_a_torn_last_line_loses_nothing_finished(cut, tmp_path):
    sweep = made_up({"n": [1, 2, 3]}, lambda n: "pass")
    file = write_results(sweep, tmp_path / "out.jsonl")
    whole = file.read_bytes()
    file.write_bytes(whole[:-cut])
    assert len(xnb.load(file)) == (3 if cut == 1 else 2)
    appender = journal.Store(file)
    appender.append(*cell_lines(sweep.run, sweep.records[-1], {}))
    appender.close()
    assert file.read_bytes().startswith(whole) and len(xnb.load(file)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "not an xnb results file"),
        (b"# only notes\n", "not an xnb results file"),
        (b"precious", "not an xnb results file"),
        (b'{"kind": "log"}\n', "not an xnb results file"),
        (b"\x89PNG\r\n\x1a\n\x00", "not an xnb results file"),
        (b'{"kind":"header","format":3}\n', "format 3.*Upgrade xnb"),
        (FORMAT_1.read_bytes().replace(b'"kind":"plan"', b"oops", 1), "Line 2 .* is damaged"),
    ],
    ids=range(7),
)
def test_other_files_are_refused_and_left_alone(content, message, tmp_path):
    (file := tmp_path / "out.jsonl").write_bytes(content)
    for attempt in (xnb.load, journal.Store):
        with pytest.raises(xnb.XnbError, match=message):
            attempt(file)
    assert file.read_bytes() == content


def test_two_sweeps_cannot_share_a_file(tmp_path):
    first = journal.Store(tmp_path / "out.jsonl")
    with pytest.raises(xnb.XnbError, match="Another sweep is writing"):
        xnb.sweep(CASES / "dot_tf32.py", target="interpreter", out=tmp_path / "out.jsonl")
    first.close()


def test_a_full_disk_keeps_the_file_whole(tmp_path):
    file = write_results(made_up({"n": [1]}, lambda n: "pass"), tmp_path / "out.jsonl")
    before = file.read_bytes()
    script = "import sys; from xnb.store import journal; s = journal.Store(sys.argv[1]); s.append(s.runs['made-up'].header)"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, file],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 9,) * 2),
        capture_output=True,
        text=True,
    )
    assert "written so far are safe" in done.stderr and file.read_bytes() == before


def test_huge_files_are_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(journal.MAX_BYTES + 1)
    for attempt in (xnb.load, xnb.Case.from_file):
        with pytest.raises(xnb.XnbError, match="MiB, the limit"):
            attempt(tmp_path / "huge")


def paths_in(value, path=()):
    yield path
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value[:2])
        if isinstance(value, list)
        else ()
    )
    for key, item in items:
        yield from paths_in(item, (*path, key))


@given(st.data())
def test_a_damaged_results_file_opens_or_is_refused(tmp_path_factory, data):
    lines = [json.loads(line) for line in FORMAT_1.read_text().splitlines()]
    line = lines[data.draw(st.integers(0, len(lines) - 1))]
    *parents, last = data.draw(st.sampled_from(list(paths_in(line))[1:]))
    for key in parents:
        line = line[key]
    line[last] = data.draw(st.sampled_from([None, -1, 1e400, "x", [], [[]], {}, {"x": None}]))
    if data.draw(st.booleans()):
        del line[last]
    file = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    try:
        sweep = xnb.load(file)
    except xnb.XnbError as error:
        assert str(file) in str(error)
    else:
        assert "running_total" in str(sweep) or last == "name"
        assert sweep.to_json()["cells"] and sweep.to_csv()


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("64,128", [64, 128]),
        ("[64, 128,]", [64, 128]),
        ("2**6..2^8, 64", [64, 128, 256]),
        ("2.5e7,1_000,0.5", [25_000_000, 1000, 0.5]),
        ("true,False,fp16,'128'", [True, False, "fp16", "128"]),
        (4, [4]),
        (range(2), [0, 1]),
    ],
)
def test_axis_values(given, values):
    assert repr(clean_values("x", given)) == repr(values)


@pytest.mark.parametrize(
    "bad", ["", [], "64 128", "1,000", "3..9", [None], [[1]], [float("nan")], range(10**12)]
)
def test_bad_axis_values(bad):
    with pytest.raises(xnb.XnbError):
        clean_values("x", bad)


@given(st.text("0123456789.,*^e-_ []'xT", max_size=20))
def test_any_axis_text_gives_plain_values_or_an_error(text):
    with contextlib.suppress(xnb.XnbError):
        assert json.dumps(clean_values("x", text), allow_nan=False) != "[]"


@given(
    st.lists(st.tuples(st.integers(0, 20), st.binary(max_size=12)), max_size=6),
    st.binary(max_size=8),
)
def test_any_spirv_is_edited_whole_or_refused(instructions, junk):
    module = struct.pack("<5I", spirv.MAGIC, 0, 0, 0, 0)
    for opcode, operands in instructions:
        module += (
            struct.pack("<HH", opcode, 1 + len(operands) // 4) + operands[: len(operands) // 4 * 4]
        )
    assert spirv.for_cpu(module) == module
    edited = spirv.map_strings(module, lambda text: "a longer path")
    assert len(list(spirv.instructions(edited))) == len(instructions)
    with contextlib.suppress(ValueError):
        edited = spirv.map_strings(module + junk, lambda text: "a longer path")
        assert len(list(spirv.instructions(edited))) >= len(instructions)
