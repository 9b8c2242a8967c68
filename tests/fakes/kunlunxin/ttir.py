"""Runs the TTIR of an elementwise kernel on float32, in place of the card."""

import ctypes
import operator
import re

import numpy as np

STALE = 7.0  # what a masked load leaves where `other` is not heeded
_ARITHMETIC = {
    "arith.addi": operator.add,
    "arith.addf": operator.add,
    "arith.muli": operator.mul,
    "arith.cmpi": operator.lt,
    "tt.addptr": lambda base, offsets: base + 4 * np.asarray(offsets, np.int64),
    "tt.splat": lambda value: value,
}


def name_of(text):
    return re.search(r"tt.func public @(\w+)", text)[1]


def run(text, programs, arguments, fills_other):
    body = text[text.index("tt.func") : text.index("tt.return")].strip()
    signature, *lines = body.splitlines()
    given = [each.data_ptr() if hasattr(each, "data_ptr") else each for each in arguments]
    for program in range(programs):
        values = dict(zip(re.findall(r"%\w+", signature), given))
        for line in lines:
            result, name, rest = re.match(r"\s*(?:(%\w+) = )?(\S+)(.*) loc", line).groups()
            operands = [values[each] for each in re.findall(r"%\w+", rest)]
            values[result] = _operate(name, rest, operands, program, fills_other)


def _operate(name, rest, operands, program, fills_other):
    if name == "arith.constant":
        number = re.search(r"-?\d[\d.e+-]*", rest)[0]
        return float(number) if "." in number else int(number)
    if name == "tt.get_program_id":
        return program
    if name == "tt.make_range":
        return np.arange(int(re.search(r"end = (\d+)", rest)[1]))
    if name == "tt.load":
        addresses, mask, other = (*operands, *(True, STALE)[len(operands) - 1 :])
        fill = other if fills_other else STALE
        lanes = np.broadcast(addresses, mask)
        return np.array([_at(address).value if on else fill for address, on in lanes])
    if name == "tt.store":
        for address, value, on in np.broadcast(*(*operands, True)[:3]):
            if on:
                _at(address).value = value
        return None
    return _ARITHMETIC[name](*operands)


def _at(address):
    return ctypes.c_float.from_address(int(address))
