"""What a repro.py needs for one failure of one case. It is given nothing else."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import dataclass

from xnb.export import case_code
from xnb.export.python_text import identifiers_in, strings_in
from xnb.model.axes import Config, for_launch, is_number, key_of
from xnb.model.header import CaseHeader
from xnb.model.records import Record, Run
from xnb.model.vendors import KUNLUNXIN

_PLAIN_DTYPES = re.compile(r"(torch\.)?(b?float(16|32|64)|int\d+|uint8|bool)")
_NAMES_A_DTYPE = re.compile(r"(?i)type|float|half|double|bool|int|\b(fp|bf|[fiu])\d|_(fp|bf)\d")
_SEES_MEMORY = re.compile(r"stride|storage|data_ptr|contiguous\(\) |\w_\(|out=|\] [-+*/|&]?= ")


@dataclass(frozen=True)
class Needs:
    run: Run  # no joined one: it has the source and the target that the failure was seen with
    failing: Record
    passing: Config | None

    @property
    def case(self) -> CaseHeader:
        return self.run.header["case"]

    @property
    def source(self) -> str:
        return self.case["source"]

    def mentions(self, pattern: str) -> bool:
        """In its code, and not in its comments or its data."""
        return any(re.search(pattern, name) for name in identifiers_in(self.source))

    @property
    def imports_others(self) -> bool:
        return bool(case_code.other_modules(self.source))

    @property
    def tuned(self) -> list[str]:
        """The case's names for its autotuned kernels."""
        return self.case.get("tuned", [])

    @property
    def input_axes(self) -> list[str]:
        return [name for name in self.failing.config if name in self.case.get("input_axes", [])]

    @property
    def launch_axes(self) -> list[str]:
        named = self.case.get("launch_axes", [])
        axes = list(for_launch(self.failing.config, self.input_axes, named))
        if not self.tuned:
            return axes
        # An autotuned kernel's axes reach it without launch, which may not take them.
        if launch := case_code.function_named(self.source, "launch"):
            takes_any = launch.args.kwarg is not None
        else:
            takes_any = not set(named) <= set(self.case.get("accepted", []))
        return axes if takes_any else [name for name in axes if name in named]

    @property
    def changed(self) -> set[str]:
        """The axes in which the passing configuration differs."""
        return {k for k, value in (self.passing or {}).items() if value != self.failing.config[k]}

    @property
    def same_inputs(self) -> bool:
        of_inputs = {"n", *self.input_axes}
        return not any(name in of_inputs or name.startswith("env.") for name in self.changed)

    @property
    def reference(self) -> bool:
        """A kernel that does not compile needs none."""
        compiles = self.failing.phase != "compile" and self.failing.status != "compile_error"
        return bool(self.case.get("has_reference")) and compiles and self.run.abilities.runs

    @property
    def oracle(self) -> bool:
        """With no reference, the script asks Triton's own interpreter, which lacks xnb's fixes."""
        return self.failing.status == "wrong" and not self.case.get("has_reference")

    @property
    def repeats(self) -> bool:
        controls = self.run.controls.get(key_of(self.failing.config))
        varies = controls and "repeats" in controls and controls["repeats"]["status"] == "flaky"
        return bool(varies) or self.failing.status == "flaky"

    @property
    def compares(self) -> bool:
        return self.reference or self.oracle or self.repeats

    @property
    def marks(self) -> bool:
        """Whether the failure may depend on what fresh memory holds."""
        if self.failing.cause == "never_written":
            return self.compares
        digests = self.failing.lanes
        computed = bool(digests) and all(
            "never_written" not in digest["patterns"]
            and "float" in digest["dtype"]
            and all(is_number(got) and math.isfinite(got) for _, got, _ in digest["samples"])
            for digest in digests
        )
        return self.compares and not computed and (self.mentions("empty") or self.imports_others)

    @property
    def careful_copy(self) -> bool:
        """Whether `.cpu()` of each tensor would not do for the reference's inputs."""
        used = case_code.used_by(self.source, ["reference"]) if self.reference else []
        return (
            self.run.abilities.vendor is KUNLUNXIN  # it cannot copy from a strided tensor
            or self.imports_others
            or self.mentions("^class$|Namespace")
            or any(_SEES_MEMORY.search(ast.unparse(node)) for node in used)
        )

    @property
    def only_key(self) -> str | None:
        """The output's name, if the reference plainly returns a dict with one."""
        function = case_code.function_named(self.source, "reference") or ast.Pass()
        match [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]:
            case [ast.Dict(keys=[ast.Constant(value=str(key))])]:
                return key
        return None

    @property
    def tolerance(self) -> tuple[float, float] | None:
        """rtol and atol, if one plain assert_close judges both configurations as the sweep did."""
        digests, strings = self.failing.lanes, strings_in(self.source)
        if len(digests) != 1 or self.marks or not self.reference:
            return None
        (digest,) = digests
        is_tensor = digest["output"] == "output" and not {"output", "metrics"} & set(strings)
        is_tensor |= digest["output"] == self.only_key
        is_plain = digest["shape"] and _PLAIN_DTYPES.fullmatch(digest["dtype"])
        if not (is_tensor and is_plain) or self.mentions("(?i)sparse|numpy|complex|polar|fft"):
            return None
        configs = (self.failing.config, self.passing or {})
        changes = [f"{name}={each[name]}" for name in self.changed for each in configs]
        same_dtype = not any(map(_NAMES_A_DTYPE.search, changes))
        same_atol = self.same_inputs or "atol" in self.case.get("tol", {})
        if same_dtype and (same_atol or "float" not in digest["dtype"]):
            return digest["rtol"], digest["atol"]
        return None

    @property
    def grf(self) -> bool:
        configs = (self.failing.config, self.passing or self.failing.config)
        return "grf_mode" in self.launch_axes and any(c["grf_mode"] != "default" for c in configs)

    @property
    def warp_size(self) -> bool:
        """A name that the case spells out is a parameter of its own, and not Intel's option."""
        vendor = self.run.abilities.vendor
        names = {"warp_size", "threads_per_warp"} - identifiers_in(self.source)
        return bool(vendor and vendor.has_grf_modes and names & set(self.launch_axes))
