"""The hunt's generator, and the rule by which it merges alarms."""

import os
import random
import subprocess
import sys

import pytest

import xnb
from xnb.engine.options import Options
from xnb.hunting.causes import are_alike, cause_of
from xnb.hunting.generate import Builder, check_operation, generate
from xnb.hunting.log import Cause
from xnb.hunting.operations import LOADS, OPERATIONS
from xnb.hunting.program import GeneratedKernel, render, walk
from xnb.hunting.screen import HuntPlan, reason_of, run_all
from xnb.model.records import Record
from xnb.targets import catalog


def text_of(seed, number):
    return render(generate(seed, number).statements, "triton")


def test_the_same_seed_gives_the_same_kernels_in_another_process():
    code = (
        "from xnb.hunting.generate import generate; from xnb.hunting.program import render\n"
        "print([render(generate(7, n).statements, 'triton') for n in range(20)])"
    )
    env = os.environ | {"PYTHONHASHSEED": "123"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    ours = [text_of(7, number) for number in range(20)]
    assert printed.strip() == str(ours)
    assert len({*ours, *(text_of(8, number) for number in range(20))}) == 40


def test_the_result_of_a_loop_or_a_branch_is_used_after_it():
    blocks = 0
    for number in range(60):
        statements = generate(0, number).statements
        for place, block in enumerate(statements):
            if block.body:
                blocks += 1
                assert any(block.value.name in each.names for each in walk(statements[place + 1 :]))
    assert blocks > 5


def kernel_with(operation):
    for seed in range(300):
        builder = Builder(random.Random(seed), [(32, 32), (16, 64)], [OPERATIONS])
        builder.begin()
        builder.compute(seed % 4)
        if builder.add(operation):
            builder.store_unused()
            return GeneratedKernel(tuple(builder.statements), ({"M": 16, "N": 64, "num_warps": 4},))
    raise AssertionError(f"{operation.name} is never generated: {builder.objection}")


def test_every_row_means_the_same_in_triton_and_in_numpy():
    programs = {index: kernel_with(each) for index, each in enumerate(OPERATIONS)}
    plan = HuntPlan(0, (), Options(jobs=1))
    target = catalog.resolve("interpreter", triton="3.6.0")  # it still has block pointers
    with plan.evaluator(target) as evaluator:
        records = dict(run_all(evaluator, programs, plan.clock(600)))
    assert len(records) == len(OPERATIONS)
    assert {OPERATIONS[n].name: r.message for n, r in records.items() if r.status != "pass"} == {}


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("tl.abs({x})", "is no operation"),
        (xnb.Operation("mine", "half", "{x} / 1000"), "no whole number"),
        (xnb.Operation("mine", "huge", "tl.abs({x}) + 2**31"), "no whole number that fits"),
        (xnb.Operation("mine", "no twin", "tl.umulhi({i}, {i})"), "has no attribute 'umulhi'"),
        (xnb.Operation("mine", "blank", "{x} + {z}"), "needs the blank 'z'"),
        (xnb.Operation("mine", "typed", "{x}", dtype="float8"), "must be bool or in"),
    ],
)
def test_a_row_that_can_never_be_exact_is_refused(row, said):
    with pytest.raises(xnb.XnbError, match=said):
        check_operation(row)


def test_an_added_row_is_used_often():
    row = xnb.Operation("mine", "clamp", "tl.minimum(tl.abs({x}), {p})")
    using = [row in (s.operation for s in generate(0, n, [row]).parts) for n in range(40)]
    assert 10 <= sum(using) < 40


def test_no_load_leaves_its_input():
    builder = Builder(random.Random(0), [(4, 4)], [LOADS])
    builder.begin()
    assert builder.add(xnb.Operation("index", "below", "{a} * 0 - 1"))
    builder.scope.offsets[:-1] = []
    assert not builder.add(LOADS[0])


def wrong(*ingredients, **more):
    families = {each.name: each.family for each in OPERATIONS}
    return Cause("wrong", False, list(ingredients), sorted({*map(families.get, ingredients)}), **more)  # fmt: skip


def crash(place, *ingredients):
    return Cause(f"crash {place}", bool(place), list(ingredients), [])


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        (wrong("reshape", "sum"), wrong("reshape", "sum", "add"), True),
        (wrong("reshape", "sum"), wrong("reshape", "max"), True),
        (wrong("reshape", "sum"), wrong("reshape", "cumsum"), False),
        (wrong("falling"), wrong("divided below zero"), False),
        (wrong("falling", "add"), crash("", "falling", "max"), True),
        (wrong("sum"), crash("", "sum"), False),
        (crash("A.cpp:1", "sum"), crash("A.cpp:1", "dot"), True),
        (crash("A.cpp:1", "sum"), crash("B.cpp:2", "sum"), False),
        (wrong("sum", known="R3"), wrong("sum", known="R4"), False),
        (wrong("sum", passes=["p"]), wrong("max", "for", passes=["p"]), True),
        (wrong("sum", passes=["p"]), wrong("max", "for", passes=["q"]), False),
    ],
)
def test_which_alarms_have_one_cause(one, other, alike):
    assert are_alike(one, other) == are_alike(other, one) == alike


def verifier_error(message):
    log = "Pipeline failed while executing [`RemoveLayoutConversions` on 'builtin.module']"
    return Record({}, "compile_error", "invalid_ir", message, phase="compile", log=log)


def test_two_errors_of_one_pass_are_two_faults_and_name_no_folder():
    join = verifier_error("/home/ann/lib-3.3/standard.py:4:2: error: 'tt.join' op inferred type(s)")
    order = verifier_error("k.py:2:1: error: operand #0 does not dominate this use")
    program = generate(0, 0)
    assert not are_alike(cause_of(program, join, None), cause_of(program, order, None))
    assert are_alike(cause_of(program, join, None), cause_of(generate(0, 1), join, None))
    assert reason_of(join) == "standard.py:4:2: error: 'tt.join' op inferred type(s)"
