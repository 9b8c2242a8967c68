"""Tell from a kernel's source how it uses its tiles and its pointers.

The kernel and its helpers are read in order, to note where each value comes from.
An origin is a parameter's name, or a mark:

    #0   the program id of axis 0       |T   lanes of a range that T sizes
    $    a count of programs            %T   such lanes, wrapped or clamped into bounds
    @    something loaded               @T   loaded by such lanes, and undefined where masked
    ^    a loop's index                 <T   a test that bounds such lanes
    ~    a remainder of a program id    /T   divided by T
    ^T   an index that counts tiles     0:T  T sizes dimension 0 of a block pointer
    =T   loaded by T's lanes            +#0  loaded from a place that depends on that id
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from xnb.model.axes import is_int, is_tile_name
from xnb.pysource import trees
from xnb.pysource.live import scope_of
from xnb.pysource.reading import top_statements
from xnb.worker.hook.recorder import Meta, is_tritons, layers, source_of

Origins = frozenset[str]
PROGRAM_IDS = frozenset({"#0", "#1", "#2", "#?"})
_UNKNOWN: Any = object()
_PLAIN = (bool, int, float, str, type(None))
_MAX_DEPTH = 8
_UNCHANGED_BY = {"to", "cast", "multiple_of", "max_contiguous", "constexpr"}
_REDUCTIONS = {"sum", "max", "min", "argmax", "argmin", "reduce", "xor_sum"}
_SCANS = {"cumsum", "cumprod", "associative_scan", "sort", "softmax"}
_DESCRIPTOR = "descriptor:"


@dataclass(frozen=True)
class Term:
    origins: Origins = frozenset()
    name: str = ""  # if it is exactly a parameter, a program id, or `cdiv(N, T)` of parameters
    constant: Any = _UNKNOWN
    items: tuple[Term, ...] = ()

    def marked(self, mark: str) -> set[str]:
        return {each[len(mark) :] for each in self.origins if each.startswith(mark)} - {""}

    @property
    def parameters(self) -> set[str]:
        return set(filter(str.isidentifier, self.origins))

    def with_marks(self, mark: str, names: set[str]) -> Term:
        return Term(self.origins | {mark + name for name in names})

    def without(self, *marks: str) -> Term:
        return Term(frozenset(o for o in self.origins if not (o[1:] and o.startswith(marks))))


Variables = dict[str, Term]


def _mixed(*terms: Term) -> Term:
    return Term(frozenset().union(*(term.origins for term in terms)))


def _wrapped(term: Term) -> Term:
    return term.with_marks("%", term.marked("|")).without("|", "<")


class _Reader:
    """Reads a kernel, but for the branches that its `fixed` arguments rule out."""

    def __init__(self, kernel: Any, fixed: dict[str, Any]) -> None:
        self.accesses: set[tuple[str, Origins, Origins]] = set()  # kind, address and mask
        self.used: set[str] = set()
        self.lanes: set[str] = set()
        self.handed_on: set[str] = set()  # to a function that cannot be read
        self.compared: set[str] = set()
        self.makes_pointers = False  # by a cast
        self.combined: set[str] = set()  # tiles whose lanes are reduced or scanned
        self.loops: list[tuple[Term, Term, Term]] = []  # start, end and step
        self.products: list[tuple[Term, Term]] = []  # each in both orders
        self.divisions: list[tuple[Term, Term]] = []
        self.plain_ids: set[str] = set()  # used in some other way than times a parameter
        self.extents: dict[str, set[str]] = defaultdict(set)  # what a tile's lanes stay below
        self.counted: dict[str, set[str]] = defaultdict(set)  # N, for each cdiv(N, tile)
        self._stack: list[tuple[dict[str, Any], list[Term]]] = []  # globals, and what is returned
        arguments = {n: Term(frozenset([n]), n, fixed.get(n, _UNKNOWN)) for n in kernel.arg_names}
        self._run(kernel, [], arguments)

    def _run(self, function: Any, args: list[Term], named: Variables) -> Term:
        """Read a kernel or a helper with these arguments, and return its result."""
        definition: Any = top_statements(source_of(function))[0]
        names, starred = [each.arg for each in definition.args.args], definition.args.vararg
        defaults = dict(zip(names[::-1], map(_outer, (function.fn.__defaults__ or ())[::-1])))
        rest = {starred.arg: self._use(*args[len(names) :])} if starred else {}
        self._stack.append((scope_of(function.fn), []))
        self._block(definition.body, defaults | dict(zip(names, args)) | rest | named)
        returned = self._stack.pop()[1]
        return functools.reduce(self._either, returned) if returned else Term()

    def _use(self, *terms: Term) -> Term:
        """Mix the terms, and note a program id that is used as it is."""
        for term in terms:
            self.plain_ids |= {term.name} & PROGRAM_IDS
            self._use(*term.items)
        return _mixed(*terms)

    def _either(self, one: Term, other: Term) -> Term:
        if one.items and len(one.items) == len(other.items):
            items = tuple(map(self._either, one.items, other.items))
            return replace(_mixed(one, other), items=items)
        return one if one is other or one == other else self._use(one, other)

    def _merge(self, variables: Variables, other: Variables) -> None:
        for name, term in other.items():
            variables[name] = self._either(variables.get(name, term), term)

    def _block(self, statements: list[Any], variables: Variables) -> None:
        for node in statements:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                term = self._term(node.value, variables)
                for target in getattr(node, "targets", None) or [node.target]:  # type: ignore[union-attr]
                    self._assign(target, term, variables)
            elif isinstance(node, ast.AugAssign):
                value = ast.BinOp(node.target, node.op, node.value)
                self._assign(node.target, self._term(value, variables), variables)
            elif isinstance(node, ast.If):
                self._branch(node, variables)
            elif isinstance(node, ast.For | ast.While):
                self._loop(node, variables)
            elif isinstance(node, ast.With):
                self._block(node.body, variables)
            elif isinstance(node, ast.Return) and node.value:
                self._stack[-1][1].append(self._term(node.value, variables))
            elif isinstance(node, ast.Expr):
                self._term(node.value, variables)

    def _assign(self, target: Any, term: Term, variables: Variables) -> None:
        if isinstance(target, ast.Name):
            variables[target.id] = term
        elif isinstance(target, ast.Tuple | ast.List):
            fits = len(term.items) == len(target.elts)
            for at, each in enumerate(target.elts):
                self._assign(each, term.items[at] if fits else self._use(term), variables)
        else:  # an item or a field
            whole = self._use(term, self._term(target.value, variables))
            self._assign(target.value, whole, variables)

    def _branch(self, node: ast.If, variables: Variables) -> None:
        test = self._term(node.test, variables)
        self._use(test)
        if isinstance(test.constant, _PLAIN):
            self._block(node.body if test.constant else node.orelse, variables)
            return
        other = dict(variables)
        self._block(node.body, variables)
        self._block(node.orelse, other)
        self._merge(variables, other)

    def _loop(self, node: ast.For | ast.While, variables: Variables) -> None:
        """Read a loop until nothing changes, since it carries values back to earlier lines."""
        before = None
        while before != variables:
            before = dict(variables)
            if isinstance(node, ast.For):
                self._assign(node.target, self._index(node.iter, variables), variables)
            else:
                test = self._use(self._term(node.test, variables))
                self.loops.append((Term(), test, test))
            self._block(node.body, variables)
            self._merge(variables, before)

    def _index(self, node: ast.expr, variables: Variables) -> Term:
        bounds = [self._term(each, variables) for each in getattr(node, "args", None) or [node]]
        named = [k.value for k in getattr(node, "keywords", ()) if k.arg == "step"]
        start, end, *rest = bounds if bounds[1:] else [Term(), *bounds]
        step = self._use(*rest[:1], *(self._term(each, variables) for each in named))
        self._use(start, end)
        self.loops.append((start, end, step))
        counts = _mixed(start, end).marked("/") - _mixed(start, end, step).parameters
        return _mixed(start, step).with_marks("^", {"", *counts})

    def _term(self, node: Any, variables: Variables) -> Term:
        if isinstance(node, ast.Constant):
            return Term(constant=node.value)
        if isinstance(node, ast.Name):
            term = variables.get(node.id) or _outer(self._stack[-1][0].get(node.id, _UNKNOWN))
            self.used |= term.parameters
            return term
        if isinstance(node, ast.Call):
            return self._call(node, variables)
        for each in getattr(node, "generators", ()):
            self._assign(each.target, self._use(self._term(each.iter, variables)), variables)
        children = [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]
        parts = [self._term(child, variables) for child in children]
        if isinstance(node, ast.Attribute):
            if isinstance(parts[0].constant, ModuleType):
                return _member(parts[0], node.attr)
            return Term() if node.attr in ("dtype", "type") else self._use(*parts)
        if isinstance(node, ast.Tuple | ast.List):
            return replace(_mixed(*parts), items=tuple(parts))
        if isinstance(node, ast.Subscript) and parts[1].constant in range(len(parts[0].items)):
            return parts[0].items[parts[1].constant]
        if isinstance(node, ast.IfExp) and isinstance(parts[0].constant, _PLAIN):
            return parts[1 if parts[0].constant else 2]
        if isinstance(node, ast.BinOp):
            term = self._arithmetic(node.op, *parts)
        elif isinstance(node, ast.Compare):
            term = self._comparison(node.ops[0], parts[0], parts[1], self._use(*parts))
        else:
            term = self._use(*parts)
        return replace(term, constant=_folded(node, dict(zip(children, parts))))

    def _arithmetic(self, operator: ast.operator, left: Term, right: Term) -> Term:
        if isinstance(operator, ast.Mult):
            self.products += [(left, right), (right, left)]
            if left.name.isidentifier() or right.name.isidentifier():
                return _mixed(left, right)
        both = self._use(left, right)
        if isinstance(operator, ast.FloorDiv):
            rounds_up = right.name in left.parameters and left.origins == left.parameters
            rest = left.parameters - {right.name}
            return self._quotient(left, right, rest.pop() if rounds_up and len(rest) == 1 else "")
        if isinstance(operator, ast.Mod):
            self.divisions.append((left, right))
            marks = {"~"} if left.origins & PROGRAM_IDS else set()
            wraps = not left.marked("|") & right.parameters
            return (_wrapped(both) if wraps else both).with_marks("", marks)
        return both

    def _quotient(self, left: Term, right: Term, counted: str) -> Term:
        self.divisions.append((left, right))
        term = Term(_mixed(left, right).origins - right.parameters)
        term = term.with_marks("/", right.parameters)
        if counted.isidentifier() and right.name.isidentifier():
            self.counted[right.name].add(counted)
            return replace(term, name=f"cdiv({counted}, {right.name})")
        return term

    def _comparison(self, operator: ast.cmpop, small: Term, large: Term, whole: Term) -> Term:
        if isinstance(operator, ast.Gt | ast.GtE):
            small, large = large, small
        elif not isinstance(operator, ast.Lt | ast.LtE):
            return whole
        self.compared |= whole.origins
        bounded = set() if large.marked("|") else small.marked("|")
        if small.origins & PROGRAM_IDS and not large.origins & {"@", *PROGRAM_IDS}:
            bounded &= small.parameters  # other lanes would run on into the next program's
        if len(bounded) == 1:
            number = str(large.constant) if isinstance(large.constant, int) else "?"
            self.extents[min(bounded)].add(large.name or number)
        return whole.with_marks("<", bounded)

    def _call(self, node: ast.Call, variables: Variables) -> Term:
        owner = None
        if isinstance(node.func, ast.Attribute):
            owner = self._term(node.func.value, variables)
            callee, name = _member(owner, node.func.attr), node.func.attr
        else:
            callee = self._term(node.func, variables)
            name = getattr(callee.constant, "__name__", ast.unparse(node.func))
        args = [self._term(each, variables) for each in node.args]
        named = {each.arg or "": self._term(each.value, variables) for each in node.keywords}
        if (wrapped := layers(callee.constant)) and not is_tritons(wrapped[-1]):
            spread = "" in named or any(isinstance(each, ast.Starred) for each in node.args)
            if len(self._stack) < _MAX_DEPTH and not spread:
                return self._run(wrapped[-1], args, named)
            return self._hand_on(*args, *named.values())
        if owner and not isinstance(owner.constant, ModuleType):
            if _access_kind(name):  # a descriptor, and its offsets
                return self._access(name, self._use(owner, *args[:1]), Term(), True)
            args.insert(0, owner)
        elif callee.constant is _UNKNOWN and callee.origins:  # a function that was an argument
            return self._hand_on(*args, *named.values())
        return self._built_in(name, args, named)

    def _hand_on(self, *terms: Term) -> Term:
        term = self._use(*terms)
        self.handed_on |= term.origins
        return term.with_marks("", {"@"})

    def _built_in(self, name: str, args: list[Term], named: Variables) -> Term:
        def argument(position: int, keyword: str) -> Term:
            return named.get(keyword) or [*args[position:], Term()][0]

        if name == "pointer_type":
            return Term(name="*")
        if name in _UNCHANGED_BY and args:
            self.makes_pointers |= argument(1, "dtype").name == "*"
            return replace(args[0], constant=_UNKNOWN)
        if name == "program_id":
            axis = argument(0, "axis").constant
            mark = f"#{axis if axis in (0, 1, 2) else '?'}"
            return Term(frozenset([mark]), mark)
        whole = self._use(*args, *named.values())
        if name == "num_programs":
            self.used.add("$")
            return Term(frozenset("$"), f"${argument(0, 'axis').constant}")
        if name == "arange":
            self.lanes |= whole.parameters
            return Term().with_marks("|", whole.parameters)
        if name in ("zeros", "zeros_like", "full"):
            return _mixed(argument(1, "value")) if name == "full" else Term()
        if name in ("broadcast_to", "reshape", "view") and args:
            return _mixed(args[0])
        if name == "cdiv":
            return self._quotient(argument(0, "x"), argument(1, "div"), argument(0, "x").name)
        if name == "make_block_ptr":
            start = _mixed(argument(0, "base"), argument(3, "offsets"))
            return self._block_of(start, argument(4, "block_shape"))
        if name.endswith("make_tensor_descriptor"):
            block = self._block_of(argument(0, "base"), argument(3, "block_shape"))
            return block.with_marks(_DESCRIPTOR, block.marked("|"))
        if _access_kind(name):
            is_load, address = _access_kind(name) == "load", argument(0, "pointer")
            mask = Term() if name == "atomic_cas" else argument(1 if is_load else 2, "mask")
            for dimension in argument(3, "boundary_check").items or [argument(3, "boundary_check")]:
                mask = mask.with_marks("<", address.marked(f"{dimension.constant}:"))
            is_defined = "other" in named or "padding_option" in named or bool(args[2:])
            return self._access(name, address, mask, is_defined)
        if name == "where" and len(args) == 3:
            clamps = args[0].marked("<") >= args[1].marked("|") and not args[2].marked("|")
            return _wrapped(whole) if clamps else whole.without("<")
        if name == "minimum" or (name == "min" and len(args) == 2 and args[1].origins):
            self.compared |= whole.origins
            return _wrapped(whole) if sum(bool(a.marked("|")) for a in args) == 1 else whole
        tiles = set().union(*map(whole.marked, "|%="))
        along_tile = len(tiles) == 1 and argument(1, "axis").constant in (_UNKNOWN, None, 0)
        if name in _REDUCTIONS | _SCANS and along_tile:
            self.combined |= tiles
            return whole.without(*"+|%@<=") if name in _REDUCTIONS else whole.without("+")
        return whole

    def _block_of(self, term: Term, shape: Term) -> Term:
        for dimension, size in enumerate(shape.items):
            term = term.with_marks(f"{dimension}:", size.parameters)
        self.lanes |= shape.parameters
        return term.with_marks("|", shape.parameters)

    def _access(self, name: str, address: Term, mask: Term, is_defined: bool) -> Term:
        mask = mask.with_marks("<", address.marked(_DESCRIPTOR))
        self.accesses.add((_access_kind(name), address.origins, mask.origins))
        undefined = set() if is_defined else mask.marked("<")
        loaded = Term().with_marks("@", {"", *undefined})
        loaded = loaded.with_marks("=", set().union(*map(address.marked, "|%=")))
        return loaded.with_marks("+", {*address.origins & PROGRAM_IDS} | address.marked("+"))


def _access_kind(name: str) -> str:
    if name.startswith(("atomic_", "scatter")):
        return "atomic"
    return next((kind for kind in ("load", "store") if name.endswith(kind)), "")


def _outer(value: Any) -> Term:
    """Return the term of a global. Only a value that compares plainly is kept."""
    value = value.value if type(value).__name__ == "constexpr" else value
    is_kept = isinstance(value, (*_PLAIN, ModuleType)) or callable(value)
    return Term(constant=value) if is_kept else Term()


def _member(owner: Term, name: str) -> Term:
    is_module = isinstance(owner.constant, ModuleType)
    return _outer(getattr(owner.constant, name, _UNKNOWN)) if is_module else Term()


def _folded(node: ast.expr, parts: dict[ast.expr, Term]) -> Any:
    """Return the value of an operator, if all its parts are constants."""
    values = {f"_{at}": part.constant for at, part in enumerate(parts.values())}
    is_operator = isinstance(node, ast.BinOp | ast.Compare | ast.BoolOp | ast.UnaryOp)
    if is_operator and all(isinstance(value, _PLAIN) for value in values.values()):
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            named = trees.replaced(node, dict(zip(parts, map(ast.Name, values))))
            return eval(ast.unparse(named), values)
    return _UNKNOWN


def _is_sized(term: Term, tile: str) -> bool:
    """Return whether it is a number made from the tile's size, and not from its lanes."""
    return bool(term.origins & {tile, f"/{tile}"}) and not term.origins & {"@", "^", *_lanes(tile)}


def _lanes(tile: str) -> set[str]:
    return {f"|{tile}", f"%{tile}", f"@{tile}"}


class KernelFlow(_Reader):
    """Answers questions about a kernel that has been read."""

    def _addresses(self, *kinds: str) -> list[Origins]:
        return [address for kind, address, _ in self.accesses if kind in kinds]

    def written(self) -> set[str]:
        return self.handed_on.union(*self._addresses("store", "atomic"))

    def only_written(self) -> set[str]:
        return self.written() - self.handed_on.union(*self._addresses("load", "atomic"))

    def outputs(self, tensors: Collection[str], parameters: Collection[str]) -> list[str]:
        """Return the tensors that the kernel may write, or else all of them."""
        found = [name for name in tensors if name in self.written() or name not in parameters]
        return found or list(tensors)

    def is_tile(self, name: str, constants: Meta) -> bool:
        return is_int(constants.get(name)) and (is_tile_name(name) or name in self.lanes)

    def is_masked(self, tile: str, is_parallel: bool) -> bool:
        """Return whether a mask bounds the tile in every access.

        Lanes that wrap read twice. That is harmless where each lane has a result of its own.
        """
        by_lanes = [(kind, at & _lanes(tile), mask) for kind, at, mask in self.accesses]
        unmasked = [(kind, at) for kind, at, mask in by_lanes if at and f"<{tile}" not in mask]
        if f"|{tile}" in self.handed_on or len(unmasked) == sum(bool(at) for _, at, _ in by_lanes):
            return False
        return not unmasked or (
            is_parallel
            and all(kind == "load" and at == {f"%{tile}"} for kind, at in unmasked)
            and all(f"|{tile}" in address for address in self._addresses("store", "atomic"))
        )

    def steps_a_loop(self, tile: str, followers: list[str]) -> bool:
        counts = {f"/{tile}", *followers}
        return any(
            step.origins & {tile, *followers} or counts & (start.origins | end.origins)
            for start, end, step in self.loops
        )

    def places_data(self, tile: str) -> bool:
        """Return whether the place where a program works may depend on the tile."""
        pairs = [*self.products, *self.divisions, *((b, a) for a, b in self.divisions)]
        return tile in self.handed_on or any(
            _is_sized(one, tile) and other.origins & {"@", *PROGRAM_IDS} for one, other in pairs
        )

    def indexes_by(self, tile: str) -> bool:
        """Return whether a buffer, such as a page table, has an entry for each tile."""
        return any(
            tile not in address
            and (f"^{tile}" in address or (f"/{tile}" in address and not address & PROGRAM_IDS))
            for address in self._addresses("load", "store", "atomic")
        )

    def stores_by_program(self, tile: str, axis: int) -> bool:
        """Return whether each program stores one value, so that the grid sizes a buffer."""
        marks = {tile, *_lanes(tile)}
        return any(f"#{axis}" in at and not at & marks for at in self._addresses("store", "atomic"))

    def loads_by_program(self, tile: str, followers: list[str], axis: int) -> bool:
        """Return whether each program loads one value, such as an earlier kernel's partial sum."""
        marks = {tile, *_lanes(tile), *(f"/{name}" for name in [tile, *followers])}
        return any(f"#{axis}" in at and not at & marks for at in self._addresses("load"))

    def needs_one_program(self, tile: str, axis: int) -> bool:
        """Return whether a second program would share a place, or split a reduction."""
        is_shared = any(not at & {f"#{axis}", f"+#{axis}"} for at in self._addresses("store"))
        return is_shared or (tile in self.combined and not self._addresses("atomic"))

    def nested(self, outer: str, inner: str) -> bool:
        """Return whether a loop starts at a multiple of one tile, and steps by the other."""
        return any(
            outer in start.origins - step.origins and inner in step.origins
            for start, _, step in self.loops
        )

    def indices(self, tile: str) -> list[Term]:
        """Return what the tile is multiplied by to place a program."""
        return [b for a, b in self.products if a.name == tile and b.origins & PROGRAM_IDS]

    def axis_of(self, tile: str) -> int | None:
        """Return the grid axis whose program id is used only as `program_id * tile`."""
        ids = {index.name for index in self.indices(tile)}
        if len(ids) != 1 or not ids <= PROGRAM_IDS - self.plain_ids - {"#?"}:
            return None
        factors = {other.name for one, other in self.products if one.name in ids}
        is_plain = factors == {tile} and tile not in self.handed_on and "$" not in self.used
        return int(min(ids)[1]) if is_plain else None

    def strides_the_grid(self, tile: str) -> bool:
        """Return whether the programs share out the tiles in a loop, so that any grid will do."""
        indices = self.indices(tile)
        by_count = all("^" in index.origins for index in indices)
        return bool(indices) and any(
            (by_count and f"/{tile}" in end.origins) or tile in start.origins & step.origins
            for start, end, step in self.loops
            if start.origins & PROGRAM_IDS and "$" in step.origins
        )
