"""The logs here were written for these tests, and their answers are model-labelled."""

import io
import json
from pathlib import Path

import cmarkgfm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xnb.findings import known_errors
from xnb.importers.logs import LIMIT, clean, explain, read_log
from xnb.model.errors import XnbError
from xnb.model.statuses import FAILING

REPORTS = Path(__file__).parents[1] / "reports"
KINDS = [line.split(" ", 1) for line in read_log(REPORTS / "kinds.txt").splitlines()]
LOG_KINDS = [line.split(" ", 1) for line in read_log(REPORTS / "log_kinds.txt").splitlines()]
MESSAGE = dict(KINDS)
GLOG = "V0412 09:15:02.118000 4242 torch/_inductor/graph.py:2045] "
PREFIXES = [
    "",
    "> ",
    "> > ",
    "E   ",
    "E           ",
    "[rank3]: ",
    "[default0]:",
    GLOG,
    f"[rank0]:{GLOG}[0/0_1] [__output_code] ",
    "[2024-02-14 16:12:52,722] [0/0] torch._inductor.graph.__output_code: [DEBUG] ",
    "2026-05-13T21:07:00.8492308Z ",
    "tests (bmg)\tRun pytest\t2026-05-13T21:07:00.8492308Z \x1b[31mE   [rank1]: ",
    "(EngineCore_DP0 pid=73) ERROR 01-28 17:37:45 [core.py:866] ",
    "2026-05-13 21:07:00,123 - trainer - ERROR - ",
    "#12 3.141 ",
]
CODE = "def kernel(x):\n    E = x[0]\n\n    if (E\n        > 1):\n        return y[1:2], [3]"
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def causes(text):
    return [match.cause for match in explain(text).matches]


def prefixed(prefix, text):
    return "\n".join((prefix + line).rstrip(" ") for line in text.split("\n"))


@pytest.mark.parametrize(
    ("name", "cause", "figures"),
    [
        ("hex_code_windows.txt", "invalid_kernel_name", {"code": "0x78000011"}),
        ("scratch_overflow.txt", "scratch_overflow", {"spill_bytes": 297536}),
        ("prefixed_name_error.txt", "undefined_name", {"name": "XBLOCK"}),
        ("quoted_pass_failure.md", "uni_sram", {}),
    ],
)
def test_a_report_has_one_root_cause(name, cause, figures):
    [match] = explain(read_log(REPORTS / name)).to_json()["matches"]
    assert match.items() >= {"cause": cause, **figures}.items()


@pytest.mark.parametrize(("cause", "message"), KINDS)
def test_sweeps_and_logs_name_each_kind_alike(cause, message):
    assert causes(message) == [cause]
    assert known_errors.recognise(message).cause == cause


@pytest.mark.parametrize(("cause", "message"), LOG_KINDS)
def test_logs_have_more_wordings(cause, message):
    assert causes(message.replace("\\n", "\n")) == [cause]


def test_table_is_complete_and_lists_causes_before_consequences():
    earlier = set()
    for entry in known_errors.table():
        assert entry["cause"] in dict(KINDS + LOG_KINDS) and entry["cause"] not in earlier
        assert entry["likely_causes"] and (entry.get("remedies") or entry["commands"])
        assert "`xnb " not in str(entry.get("remedies"))  # a comment gives these to the reporter
        assert entry.get("status", "invalid") in (*FAILING, "invalid")
        assert earlier >= set(entry.get("follows", ())), entry["cause"]
        earlier |= {entry["cause"], entry["stage"]}


@pytest.mark.parametrize(
    ("text", "cause", "name"),
    [
        ("Triton Error [ZE]: 2013265937", "invalid_kernel_name", "INVALID_KERNEL_NAME"),
        ("Triton Error [ZE]: 1879048193", "device_lost", "DEVICE_LOST"),
        ("Triton Error [ZE]: 2013265944", "unresolved_function", "INVALID_MODULE_UNLINKED"),
        ("Triton Error [ZE] a.c:9: 0x7800000A", "level_zero_error", "UNSUPPORTED_ALIGNMENT"),
        ("zeModuleCreate returned 0x70000004", "module_build_failure", "MODULE_BUILD_FAILURE"),
        (" 0x70000003\n", "device_memory", "OUT_OF_DEVICE_MEMORY"),
    ],
)
def test_level_zero_codes_are_decoded(text, cause, name):
    [match] = explain(text).matches
    assert (match.cause, match.figures["code_name"]) == (cause, f"ZE_RESULT_ERROR_{name}")


def test_an_unlisted_code_is_given_no_name():
    [match] = explain("Triton Error [ZE]: 0x78000fff").matches
    assert (match.cause, match.figures) == ("level_zero_error", {"code": "0x78000fff"})


@pytest.mark.parametrize(
    "text",
    [
        "",
        read_log(REPORTS / "not_a_kernel_error.txt"),
        "tokens seen: 2013265937",
        "Level Zero heap size: 2000000000",
        '    tl.device_assert(ok, "illegal memory access")',
        '>       raise RuntimeError("grf_mode = 256 cannot be used with num_warps > 32")',
        "    # some drivers give ZE_RESULT_ERROR_INVALID_KERNEL_NAME here",
    ],
)
def test_says_so_when_it_knows_nothing(text):
    assert explain(text).to_json()["matches"] == []
    assert "knows no error" in str(explain(text))


@pytest.mark.parametrize(
    ("root", "consequence"),
    [
        ("invalid_ir", "uni_sram"),
        ("spirv_rejected", "module_build_failure"),
        ("igc_crash", "build_failure"),
        ("register_limit", "ptxas_failure"),
        ("shared_memory", "no_valid_config"),
        ("not_power_of_two", "compilation_error"),
        ("illegal_access", "device_lost"),
    ],
)
def test_a_consequence_is_noted_but_is_not_a_match(root, consequence):
    log = f"{MESSAGE[consequence]}\n{MESSAGE[root]}"
    assert causes(log) == [root]
    assert consequence in str(explain(log))


def test_unrelated_errors_are_each_named_once():
    log = "\n".join([MESSAGE["shared_memory"], MESSAGE["mismatch"]] * 3)
    assert causes(log) == ["shared_memory", "mismatch"]


def test_figures_survive_a_wrapped_line():
    [match] = explain(MESSAGE["shared_memory"].replace("Required: ", "Required:\r\n  ")).matches
    assert match.figures == {"shared_bytes": 147456, "shared_limit_bytes": 131072}


def test_a_long_line_is_cut_around_the_error():
    [match] = explain(f"{'x' * 9000} LLVM ERROR: no rule {'y' * 9000}").matches
    assert "LLVM ERROR: no rule" in match.line and len(match.line) <= 400


@pytest.mark.parametrize("prefix", PREFIXES)
def test_clean_keeps_indentation(prefix):
    assert clean(prefixed(prefix, CODE)) == CODE


@pytest.mark.parametrize("escape", ["\x1b", "\ufffd", "^[", "\\u001b", ""])
def test_clean_removes_colours_however_they_were_pasted(escape):
    assert clean(f"{escape}[1;31mE   oops{escape}[0m") == "oops"


def test_the_logs_text_stays_text_in_a_notebook():
    text = "``` <img src=x> [a](b) **LLVM ERROR: bold**\u2028# title"
    html = cmarkgfm.github_flavored_markdown_to_html(explain(text)._repr_markdown_())
    assert "<code>``` &lt;img src=x&gt; [a](b) **LLVM ERROR: bold** # title\n</code>" in html


def test_standard_input_is_decoded_like_a_file(monkeypatch):
    raw = (REPORTS / "hex_code_windows.txt").read_bytes()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(raw)))
    assert causes(read_log("-")) == ["invalid_kernel_name"]


def test_oversized_logs_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "big.log"
    with path.open("wb") as file:
        file.truncate(LIMIT + 1)
    with path.open() as file:
        monkeypatch.setattr("sys.stdin", file)
        for read, source in [(read_log, path), (read_log, "-"), (explain, "x" * (LIMIT + 1))]:
            with pytest.raises(XnbError, match="over 16 MiB"):
                read(source)


def test_a_path_is_not_taken_for_text():
    with pytest.raises(XnbError, match="read_log"):
        explain(REPORTS / "scratch_overflow.txt")


@quick
@given(st.sampled_from(KINDS), st.sampled_from(PREFIXES), st.text(), st.sampled_from("\n\r"))
def test_noise_and_prefixes_never_hide_an_error(kind, prefix, noise, newline):
    cause, message = kind
    assert causes(newline.join([noise, prefix + message, noise])) == [cause]


@quick
@given(st.lists(st.text(max_size=5) | st.sampled_from([*MESSAGE.values(), *PREFIXES, "9" * 5000])))
def test_any_text_gives_json_and_no_control_characters(pieces):
    explanation = explain("".join(pieces))
    json.dumps(explanation.to_json())
    assert not set(str(explanation) + explanation._repr_markdown_()) & set("\x1b\x07\r\0")
