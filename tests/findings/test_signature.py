"""When two failures are the same one."""

import pytest
from helpers import made_up

from xnb.findings.signature import shows_same_failure, signature_of
from xnb.model.records import Record

ON_WINDOWS = r"Assertion failed: x && y, file C:\lib\Scan.cpp, line {}"


def assertion(place):
    return f"python: /build/lib/{place}: void f(): Assertion `x && y' failed."


def failing_pass(name):
    return f"error: Pipeline failed while executing [`{name}` on 'builtin.module' operation]"


def aborted(log, **fields):
    return {"status": "crash", "cause": "abort", "phase": "compile", "stage": "llir", "log": log} | fields  # fmt: skip


@pytest.mark.parametrize(
    ("a", "b", "findings"),
    [
        (aborted(assertion("Scan.cpp:10")), aborted("dump\n" + assertion("Scan.cpp:10")), 1),
        (aborted(assertion("Scan.cpp:10")), aborted(assertion("Scan.cpp:99")), 2),
        (aborted("UNREACHABLE executed at /a/B.h:1!"), aborted("UNREACHABLE executed at C.h:1"), 2),
        (aborted(failing_pass("Coalesce")), aborted(failing_pass("Pipeline")), 2),
        (aborted(ON_WINDOWS.format(12)), aborted(ON_WINDOWS.format(99)), 2),
        (aborted(""), aborted("", stage="ttgir"), 2),
        (aborted("", status="timeout"), aborted("", status="timeout", stage="ocloc"), 1),
        (aborted("", cause="host_memory"), aborted("", cause="host_memory", stage="ocloc"), 1),
    ],
)
def test_failures_are_grouped_by_signature(a, b, findings):
    assert len(made_up({"n": [0, 1]}, lambda n: (a, b)[n]).findings()) == findings


def test_a_signature_names_the_pass_and_the_place():
    log = f"{assertion('Scan.cpp:10')}\n{failing_pass('ConvertToLLVM')}"
    signature = signature_of(Record({}, **aborted(log)))
    assert (signature.compiler_pass, signature.place) == ("ConvertToLLVM", "Scan.cpp:10")


def test_of_a_nested_pipeline_the_innermost_pass_is_named():
    levels = "`Inliner` on 'builtin.module' operation, `Canonicalizer` on 'tt.func' operation: @k"
    record = Record({}, **aborted(f"Pipeline failed while executing [{levels}]"))
    assert signature_of(record).compiler_pass == "Canonicalizer"


PASS_FAILED = "RuntimeError: PassManager::run failed"
REFUSED = {"status": "compile_error", "phase": "compile", "message": PASS_FAILED}


@pytest.mark.parametrize(
    ("fields", "ending", "output", "same"),
    [
        (aborted(assertion("Scan.cpp:10")), "died", assertion("Scan.cpp:10"), True),
        (aborted(assertion("Scan.cpp:10")), "died", assertion("Scan.cpp:99"), False),
        (aborted(assertion("Scan.cpp:10")), "died", "", False),
        (aborted(assertion("Scan.cpp:10")), "raised", assertion("Scan.cpp:10"), False),
        ({"status": "crash", "cause": "segfault", "message": "It died of SIGSEGV."}, "died", "", True),
        ({"status": "crash", "cause": "llvm_error", "message": "LLVM ERROR: x"}, "died", "LLVM ERROR: x", True),
        ({"status": "crash", "cause": "llvm_error", "message": "LLVM ERROR: x"}, "died", "", False),
        (REFUSED | {"log": failing_pass("A")}, "raised", f"{failing_pass('A')}\n{PASS_FAILED}", True),
        (REFUSED | {"log": failing_pass("Coalesce")}, "raised", f"{failing_pass('A')}\n{PASS_FAILED}", False),
        ({"status": "runtime_error", "message": "KeyError: 3"}, "raised", "...\nKeyError: 3", True),
        ({"status": "runtime_error", "message": "KeyError: 3"}, "raised", "ImportError: x", False),
        (REFUSED | {"cause": "invalid_spirv", "message": "It died.\nInvalid SPIR-V module"}, "died", "Invalid SPIR-V module", True),
        ({"status": "flaky"}, "wrong", "", True),
        ({"status": "wrong"}, "timeout", "", False),
    ],
)  # fmt: skip
def test_a_script_shows_the_same_failure(fields, ending, output, same):
    assert shows_same_failure(Record({}, **fields), ending, output) is same


def raised(message, **fields):
    return {"status": "runtime_error", "cause": "case_error", "message": message} | fields


WRONG, STRAYED = {"status": "wrong"}, raised("illegal access", cause="illegal_access")
IN_KERNEL = 'In k, line {}, "x = f(y)": NameError: {}'


@pytest.mark.parametrize(
    ("a", "b", "same_across"),
    [
        (aborted(assertion("Scan.cpp:10")), aborted(assertion("Scan.cpp:10")), "configs edits versions"),
        (aborted(assertion("Scan.cpp:10")), aborted(assertion("Scan.cpp:99")), "versions"),
        (aborted(ON_WINDOWS.format(12)), aborted(ON_WINDOWS.format(99)), "versions"),
        (aborted(assertion("Scan.cpp:10")), aborted(assertion("Sort.cpp:10")), ""),
        (aborted(assertion("Cast.h:1")), aborted(assertion("Cast.h:1"), stage="ttgir"), ""),
        (aborted("LLVM ERROR: no %3"), aborted("LLVM ERROR: no %7"), "configs edits versions"),
        (aborted("LLVM ERROR: one"), aborted("LLVM ERROR: another"), "configs edits"),
        (raised("KeyError: 3 in /a/big.py"), raised("KeyError: 4 in small.py"), "configs edits versions"),
        (raised("KeyError: 3"), raised("ImportError: x"), "configs"),
        (raised(IN_KERNEL.format(9, "f")), raised(IN_KERNEL.format(2, "g")), "configs"),
        (WRONG, STRAYED, ""),
    ],
)  # fmt: skip
def test_what_is_the_same_failure_depends_on_what_differs(a, b, same_across):
    one, other = (signature_of(Record({}, **fields)) for fields in (a, b))
    same = [across for across in ("configs", "edits", "versions") if one.matches(other, across)]
    assert same == same_across.split()


def test_where_results_vary_a_wrong_value_and_a_wrong_address_are_one_failure():
    wrong, strayed, died = (signature_of(Record({}, **f)) for f in (WRONG, STRAYED, aborted("")))
    assert wrong.matches(strayed, varies=True) and strayed.matches(wrong, "versions", varies=True)
    assert not wrong.matches(died, varies=True)
