"""What generated kernels are made of.

docs/test-a-compiler.md explains the blanks, and how to add a row.

A row needs no rule for shapes or overflow. Its NumPy form is run on the real inputs, in int64,
and the row is used only where that works and the result is exact in its dtype.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Operation:
    """A row of the hunt's table: an expression in Triton, and the same in NumPy."""

    family: str
    name: str  # rows of one name are taken for one cause
    triton: str
    numpy: str = ""  # by default the same text, with np. for tl.
    dtype: str = ""  # of the result; by default that of the first operand
    requires: str = "True"  # in NumPy
    helper: str = ""  # a @triton.jit function that it calls
    setup: str = ""  # a line for the launch code


def _family(family: str, *rows: tuple[str, ...], **common: str) -> list[Operation]:
    return [Operation(family, *row, **common) for row in rows]


# Triton rounds a quotient toward zero, and NumPy rounds it down.
_QUOTIENT = "np.fix({%s} / {%s}).astype(int)"
_LARGER = "@triton.jit\ndef larger(a, b):\n    return tl.maximum(a, b)\n"
_ALLOCATOR = (
    "triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))"
)
_MASKED = "np.where({m}, {src}[{at} % len({src})], {other})"
_LOADABLE = "spreads({m}, {at}) and inside(np.where({m}, {at}, 0))"
_WINDOW = (
    "np.where((np.arange(M)[:, None] + {k} < odd) & (np.arange(N) < limit), "
    "{src}[(np.arange(M)[:, None] + {k}) * limit + np.arange(N)], 0)"
)
_LEFT = "tl.arange(0, M)[:, None] * limit + {step} * 16 + tl.arange(0, 16)[None, :]"
_RIGHT = "({step} * 16 + tl.arange(0, 16)[:, None]) * N + tl.arange(0, N)[None, :]"
_DOT = "{x}.ndim == {y}.ndim == 2 and min({x}.shape + {y}.shape) >= %d and fits(({x}, {y}), '%s')"

RANGES = [Operation("tile", "arange", f"tl.arange(0, {size})") for size in "MN"]
OFFSETS = _family(
    "index",
    ("shifted", "{a} + {k}"),
    ("shifted by a power of two", "{a} + {p}"),
    ("shifted by the program", "{a} + pid * {p}"),
    ("strided", "{a} * {p}"),
    ("uniform", "{a} * 0 + pid * {p}"),
    ("falling", "{p} * 64 - {k} - {a}"),
    ("falling", "{p} * 64 - {a}"),
    ("in runs", "{a} // {p}", _QUOTIENT % ("a", "p")),
    ("in odd runs", "{a} // {k}", _QUOTIENT % ("a", "k")),
    ("wrapped", "{a} % {p}", "np.fmod({a}, {p})"),
    ("wrapped oddly", "{a} % {k}", "np.fmod({a}, {k})"),
    ("wrapped below zero", "({a} - {p}) % {q} + {q}", "np.fmod({a} - {p}, {q}) + {q}"),
    (
        "divided below zero",
        "({a} - {p}) // {q} + {p}",
        "np.fix(({a} - {p}) / {q}).astype(int) + {p}",
    ),
    (
        "wrapped by lane",
        "{a} % ({p} << ({a} // {q} & 3))",
        "np.fmod({a}, {p} << (np.fix({a} / {q}).astype(int) & 3))",
    ),
    ("reflected", "tl.abs({a} - {p})"),
    ("clamped above", "tl.minimum({a}, {p})"),
    ("clamped below", "tl.maximum({a}, {p})"),
    ("swizzled", "{a} ^ {k}"),
    ("aligned down", "{a} & -{p}"),
    ("shifted right", "{a} >> 2"),
    ("in two parts", "tl.where({a} < {p}, {a}, {a} + {q})"),
)
TILES = _family(
    "tile",
    ("rows", "{a}[:, None] * N + {b}[None, :]"),
    ("columns", "{a}[:, None] + {b}[None, :] * M"),
    ("rows of columns", "{b}[:, None] * M + {a}[None, :]"),
    ("windows", "{a}[:, None] + {b}[None, :]"),
    ("pairs", "({a}[:, None, None] * N + {b}[None, :, None]) * 2 + tl.arange(0, 2)[None, None, :]"),
    requires="{a}.ndim == {b}.ndim == 1",
)
MASKS = _family(
    "mask",
    ("tail", "{at} < limit"),
    ("odd tail", "{at} < odd"),
    ("constant tail", "{at} < {p}"),
    ("head", "{at} >= {p}"),
    ("odd head", "{at} > {k}"),
    ("holes", "({at} & {p}) == 0"),
    dtype="bool",
)
LOAD = Operation("load", "load", "tl.load({src} + {at})", "{src}[{at}]", requires="inside({at})")
LOADS = [
    LOAD,
    Operation(
        "masked load",
        "load with a constant other",
        "tl.load({src} + {at}, mask={m}, other={c})",
        _MASKED.replace("{other}", "{c}"),
        requires=_LOADABLE,
    ),
    Operation(
        "load with a tensor other",
        "load with a tensor other",
        "tl.load({src} + {at}, mask={m}, other={y})",
        _MASKED.replace("{other}", "{y}"),
        requires=_LOADABLE + " and spreads({y}, {at})",
    ),
]
CAST = Operation("cast", "cast", "{x}.to({T})", "{x}")
STORE = Operation("store", "store", "tl.store({out} + {cells}, {x})", "{out}[{cells}] = {x}")

OPERATIONS = [
    *OFFSETS,
    *TILES,
    *MASKS,
    *LOADS,
    *_family(
        "mask",
        ("less", "{x} < {y}"),
        ("equal", "{x} == {y}"),
        ("above a constant", "{x} > {c}"),
        ("both", "{m} & {m2}"),
        ("either", "{m} | {m2}"),
        ("not", "~{m}"),
        dtype="bool",
    ),
    *_family(
        "arithmetic",
        ("add", "{x} + {y}"),
        ("subtract", "{x} - {y}"),
        ("multiply", "{x} * {y}"),
        ("add a constant", "{x} + {k}"),
        ("scale", "{x} * {k}"),
        ("negate", "-{x}"),
        ("abs", "tl.abs({x})"),
        ("minimum", "tl.minimum({x}, {y})"),
        ("maximum", "tl.maximum({x}, {y})"),
        ("where", "tl.where({m}, {x}, {y})"),
        ("where, with a constant", "tl.where({m}, {x}, {c})"),
        ("quotient", "{i} // {k}", _QUOTIENT % ("i", "k")),
        ("remainder", "{i} % {k}", "np.fmod({i}, {k})"),
        ("and", "{i} & {y}"),
        ("or", "{i} | {y}"),
        ("xor", "{i} ^ {y}"),
        ("shift left", "{i} << 1"),
        ("shift right", "{i} >> 3"),
    ),
    CAST,
    Operation("cast", "cast a mask", "{m}.to({T})", "{m}.astype(int)"),
    Operation("cast", "truncate", "{i}.to(tl.int8)", "{i}.astype(np.int8).astype(int)", "int8"),
    Operation(
        "cast",
        "bitcast",
        "{i}.to(tl.float32).to(tl.int32, bitcast=True) >> 16",
        "{i}.astype(np.float32).view(np.int32).astype(int) >> 16",
        "int32",
        "fits({i}, 'float32')",
    ),
    *_family(
        "reduction",
        ("sum", "tl.sum({x}, {axis})"),
        ("sum, kept", "tl.sum({x}, {axis}, keep_dims=True)", "{x}.sum({axis}, keepdims=True)"),
        ("sum of all", "tl.sum({x})"),
        requires="fits(abs({x}).sum(), '{dtype}')",  # so is any partial sum
    ),
    *_family(
        "reduction",
        ("max", "tl.max({x}, {axis})"),
        ("min", "tl.min({x}, {axis})"),
        ("xor_sum", "tl.xor_sum({i}, {axis})", "np.bitwise_xor.reduce({i}, {axis})"),
        ("argmax", "tl.argmax({x}, {axis})", "", "int32"),
        ("argmin", "tl.argmin({x}, {axis})", "", "int32"),
    ),
    *_family(
        "scan",
        ("cumsum", "tl.cumsum({x}, {axis})"),
        (
            "cumsum, reversed",
            "tl.cumsum({x}, {axis}, reverse=True)",
            "np.flip(np.flip({x}, {axis}).cumsum({axis}), {axis})",
        ),
        requires="fits(abs({x}).sum({axis}), '{dtype}')",
    ),
    Operation(
        "scan",
        "running max",
        "tl.associative_scan({x}, {axis}, larger)",
        "np.maximum.accumulate({x}, {axis})",
        requires="'{dtype}' != 'bfloat16'",  # tl.maximum widens it
        helper=_LARGER,
    ),
    *_family(
        "reshape",
        ("reshape", "tl.reshape({x}, {shape})"),
        ("permute", "tl.permute({x}, {order})", "{x}.transpose({order})"),
        ("join", "tl.join({x}, {y}.to({x}.dtype))", "np.stack([{x}, {y}], -1)"),
    ),
    Operation(
        "reshape",
        "split",
        "tl.split({x})[{bit}]",
        "{x}[..., {bit}]",
        requires="{x}.ndim > 1 and {x}.shape[-1] == 2",
    ),
    Operation(
        "reshape",
        "interleave",
        "tl.interleave({x}, {y}.to({x}.dtype))",
        "np.stack([{x}, {y}], -1).reshape(*{x}.shape[:-1], -1)",
    ),
    *_family(
        "broadcast",
        ("as a column", "{x}[:, None]"),
        ("as a row", "{x}[None, :]"),
        ("broadcast a column", "tl.broadcast_to({x}[:, None], {tile})"),
        ("broadcast a row", "tl.broadcast_to({x}[None, :], {tile})"),
        requires="{x}.ndim == 1",
    ),
    Operation(
        "broadcast",
        "stretch",
        "tl.broadcast_to({x}, {tile})",
        requires="{x}.ndim == len({tile}) == 2 and {x}.shape != {tile}",
    ),
    Operation("broadcast", "full", "tl.full({tile}, {k}, {T})", "np.full({tile}, {k})"),
    Operation(
        "gather",
        "load at computed places",
        "tl.load({src} + ({y32} & 255))",
        "{src}[{y32} & 255]",
    ),
    Operation(
        "gather",
        "gather",
        "tl.gather({x}, {y32} & ({length} - 1), {axis})",
        "np.take_along_axis({x}, {y32} & ({length} - 1), {axis})",
        requires="{x}.shape == {y32}.shape",
    ),
    Operation(
        "gather",
        "histogram",
        "tl.histogram({y32} & 31, 32)",
        "np.bincount({y32} & 31, minlength=32)",
        "int32",
        "{y32}.ndim == 1",
    ),
    *_family(
        "sort",
        ("sort", "tl.sort({x})"),
        ("flip", "tl.flip({x}, {last})"),
        requires="2 <= {x}.shape[-1] <= 32 and {x}.size <= 512",  # more is slow to compile
    ),
    *_family(
        "dot",
        ("dot", "tl.dot({x}.to(tl.float16), {y}.to(tl.float16))", "{x} @ {y}"),
        (
            "dot, transposed",
            "tl.dot({x}.to(tl.float16), tl.trans({y}).to(tl.float16))",
            "{x} @ {y}.T",
        ),
        ("dot in tf32", "tl.dot(tl.trans({x}).to(tl.float32), {y}.to(tl.float32))", "{x}.T @ {y}"),
        dtype="float32",
        requires=_DOT % (16, "bfloat16"),  # tf32 holds them too, and float32 any partial sum
    ),
    Operation(
        "dot",
        "dot of int8",
        "tl.dot({x}.to(tl.int8), tl.trans({y}).to(tl.int8))",
        "{x} @ {y}.T",
        "int32",
        _DOT % (16, "int8") + " and {x}.shape[1] >= 32",
    ),
    Operation(
        "dot",
        "dots, a tile at a time",
        "{v} = tl.zeros((M, N), tl.float32)\nfor {step} in range(limit // 16):\n    {body}\n"
        f"    {{v}} = tl.dot(tl.load(src_float16 + {_LEFT}), tl.load(src_float16 + {_RIGHT}), {{v}})",
        "{v} = np.zeros((M, N), int)\nfor {step} in range(limit // 16):\n    {body}\n"
        + f"    {{v}} = {{v}} + src_float16[{_LEFT}] @ src_float16[{_RIGHT}]".replace("tl.", "np."),
        "float32",
        "min(M, N) >= 16",
    ),
    Operation(
        "block pointer",
        "load by a block pointer",
        "tl.load(tl.make_block_ptr({src}, (odd, limit), (limit, 1), ({k}, 0), (M, N), (1, 0)), "
        "boundary_check=(0, 1), padding_option='zero')",
        _WINDOW,
    ),
    Operation(
        "descriptor",
        "load by a descriptor",
        "tl.make_tensor_descriptor({src}, [odd, limit], [limit, 1], [M, N]).load([{k}, 0])",
        _WINDOW,
        requires="N >= 16",
        setup=_ALLOCATOR,
    ),
    *_family(
        "loop",
        (
            "for",
            "{v} = {x}\nfor {step} in range(3):\n    {body}\n    {v} = ({v} + {y}).to({v}.dtype)",
            "{v} = {x}\nfor {step} in range(3):\n    {body}\n    {v} = {v} + {y}",
        ),
        (
            "while",
            "{v} = {x}\n{step} = 0\nwhile {step} * 16 < odd:\n    {body}\n"
            "    {v} = tl.maximum({v}, {y}).to({v}.dtype)\n    {step} += 1",
            "{v} = {x}\nfor {step} in range(3):\n    {body}\n    {v} = np.maximum({v}, {y})",
        ),
    ),
    Operation(
        "loop",
        "sums of rows, a tile at a time",
        "{v} = tl.zeros((M,), tl.{dtype})\nfor {step} in range(limit // 16):\n    {body}\n"
        "    {v} += tl.sum(tl.load({src} + {at} + {step} * N), 1)",
        "{v} = np.zeros(M, int)\nfor {step} in range(limit // 16):\n    {body}\n"
        "    {v} = {v} + {src}[{at} + {step} * N].sum(1)",
        requires="'{dtype}' in ('int32', 'float32') and inside({at}) and {at}.shape == (M, N)",
    ),
    *_family(
        "branch",
        (
            "if on the program",
            "{v} = {x}\nif pid == {bit}:\n    {body}\n    {v} = ({v} - {y}).to({v}.dtype)",
            "{v} = {x}\nif pid == {bit}:\n    {body}\n    {v} = {v} - {y}",
        ),
        (
            "if on a value",
            "{v} = {x}\nif tl.max({x}) > pid * 100:\n    {body}\n    {v} = ({v} + {y}).to({v}.dtype)",
            "{v} = {x}\nif {x}.max() > pid * 100:\n    {body}\n    {v} = {v} + {y}",
        ),
    ),
    STORE,
    Operation(
        "masked store",
        "masked store",
        "tl.store({out} + {cells}, {x}, mask={m})",
        "{out}[{cells}] = np.where({m}, {x}, 0)",
        requires="spreads({m}, {x})",
    ),
    *_family(
        "atomic",
        (
            "atomic_add",
            "tl.atomic_add({out} + ({cells}) % 2, {x}.to(tl.int32))",
            "np.add.at({out}, ({cells}) % 2, {x})",
        ),
        (
            "atomic_max",
            "tl.atomic_max({out} + ({cells}) // {p}, {x}.to(tl.int32))",
            "np.maximum.at({out}, ({cells}) // {p}, {x})",
        ),
        (
            "atomic_xor",
            "tl.atomic_xor({out} + ({cells}) // {k}, {x}.to(tl.int32))",
            "np.bitwise_xor.at({out}, ({cells}) // {k}, {x})",
        ),
        dtype="int32",
        requires="fits(100 * abs({x}).sum(), 'int32')",  # for all programs and iterations
    ),
    Operation(
        "atomic",
        "atomic_add, masked",
        "tl.atomic_add({out} + {cells}, {x}.to(tl.int32), mask={m})",
        "{out}[{cells}] = np.where({m}, {x}, 0)",
        "int32",
        "spreads({m}, {x})",
    ),
]
