"""What a kernel's source shows of how it uses its tiles and its pointers."""

from __future__ import annotations

import ast
from collections import defaultdict

PROGRAM_IDS = {"#0", "#1", "#2", "#?"}


def _called(node: ast.AST) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def _argument(call: ast.Call, position: int, name: str) -> ast.AST:
    named = [each.value for each in call.keywords if each.arg == name]
    return [*named, *call.args[position:], ast.Constant(None)][0]


class Flow:
    """Each value has origins: names, `#0` for a program id, `|T` for T's lanes, `@` for a load."""

    def __init__(self, source: str, helpers: set[str]) -> None:
        self.nodes = list(ast.walk(ast.parse(source)))
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.helpers = helpers - {"program_id", "num_programs"}
        self.known: dict[str, set[str]] = defaultdict(set)
        self._propagate_origins()
        self.handed_on = self.origins(*(c for c in self.calls if _called(c) in self.helpers))
        self.loads, self.stores = self._accesses(("load",), 1), self._accesses(("store",), 2)
        self.atomics = self._accesses(("atomic_", "scatter"), 2)

    def _propagate_origins(self) -> None:
        """Until nothing changes, since a loop carries values back to earlier lines."""
        changed = True
        while changed:
            changed = False
            for node in self.nodes:
                if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For):
                    value = self.origins(node.iter if isinstance(node, ast.For) else node.value)
                    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                    for name in (n.id for n in ast.walk(target) if isinstance(n, ast.Name)):
                        changed |= not value <= self.known[name]
                        self.known[name] |= value

    def origins(self, *nodes: ast.AST | None) -> set[str]:
        found: set[str] = set()
        for node in filter(None, nodes):
            called = _called(node)
            if isinstance(node, ast.Name):
                found |= {node.id} | self.known[node.id]
            elif called == "load":
                found.add("@")
            elif isinstance(node, ast.Call) and called == "program_id":
                found.add(f"#{getattr(_argument(node, 0, 'axis'), 'value', '?')}")
            elif called == "arange":
                found |= {f"|{name}" for name in self.origins(*ast.iter_child_nodes(node))}
            elif not (isinstance(node, ast.Attribute) and node.attr in ("dtype", "type")):
                found |= self.origins(*ast.iter_child_nodes(node))
                if called in self.helpers:  # it may load, or ask for the id
                    found.add("@")
        return found

    def _accesses(self, kinds: tuple[str, ...], mask: int) -> list[tuple[set[str], set[str]]]:
        """The origins of the address and of the mask."""
        return [
            (
                self.origins(c.func, _argument(c, 0, "pointer")),
                self.origins(_argument(c, mask, "mask")),
            )
            for c in self.calls
            if _called(c).startswith(kinds)
        ]

    def written(self) -> set[str]:
        return self.handed_on.union(*(address for address, _ in self.stores + self.atomics))

    def only_written(self) -> set[str]:
        read = self.handed_on.union(*(address for address, _ in self.loads + self.atomics))
        return self.written() - read

    def sizes_lanes(self, tile: str) -> bool:
        return any(f"|{tile}" in self.origins(c) for c in self.calls if _called(c) == "arange")

    def is_masked(self, tile: str) -> bool:
        accesses = self.loads + self.stores + self.atomics
        masks = [mask for address, mask in accesses if f"|{tile}" in address]
        return bool(masks) and all(f"|{tile}" in mask for mask in masks)

    def steps_a_loop(self, tile: str) -> bool:
        return any(tile in self.origins(n.iter) for n in self.nodes if isinstance(n, ast.For))

    def _is_sized(self, node: ast.AST, tile: str) -> bool:
        """A number made from the tile's size, as opposed to its lanes."""
        return self.origins(node) & {tile, f"|{tile}"} == {tile}

    def _is_hidden(self, tile: str) -> bool:
        calls = (call for call in self.calls if _called(call) in self.helpers)
        return any(self._is_sized(each, tile) for c in calls for each in (*c.args, *c.keywords))

    def places_data(self, tile: str) -> bool:
        """Whether where a program works may depend on the tile."""
        scaling = ast.Mult | ast.FloorDiv | ast.Mod
        return self._is_hidden(tile) or any(
            self._is_sized(one, tile) and self.origins(other) & {"@", *PROGRAM_IDS}
            for node in self.nodes
            if isinstance(node, ast.BinOp) and isinstance(node.op, scaling)
            for one, other in ((node.left, node.right), (node.right, node.left))
        )

    def stored_by_program(self, tile: str, axis: int) -> set[str]:
        """As partial sums are: the caller then sized a buffer by the grid."""
        places = (at for at, _ in self.stores if f"#{axis}" in at and not {tile, f"|{tile}"} & at)
        return set().union(*places)

    def axis_of(self, tile: str) -> int | None:
        """The grid axis whose program id is used for `program_id * tile`, and for nothing else."""
        uses: dict[str, list[bool]] = defaultdict(list)
        for node in self.nodes:
            if isinstance(node, ast.BinOp | ast.Compare | ast.Subscript):
                parts = [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]
                scales = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
                for part in parts:
                    origins = self.origins(part)
                    for name in origins & PROGRAM_IDS if tile not in origins else ():
                        uses[name].append(scales and tile in map(ast.unparse, parts))
        axes = [name for name, each in uses.items() if any(each)]
        hidden = self._is_hidden(tile) or "num_programs" in map(_called, self.calls)
        if len(axes) == 1 and all(uses[axes[0]]) and axes != ["#?"] and not hidden:
            return int(axes[0][1])
        return None
