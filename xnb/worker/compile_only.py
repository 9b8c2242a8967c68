"""Build a case that holds IR or SPIR-V. It has no inputs and no grid, so no target runs it."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import ir

from xnb.ir import mlir
from xnb.model.axes import Config
from xnb.model.errors import XnbError
from xnb.model.grf import spell_grf_mode
from xnb.model.header import FORM_NAMES, CompileOnly
from xnb.model.jobs import Answer
from xnb.worker.backends.base import Backend
from xnb.worker.loaded_case import LoadedCase
from xnb.worker.refusal import Refusal

_FIXED_BY_TTGIR = {"num_stages", "num_ctas", "threads_per_warp", "warp_size"}
_CALLS_VENDOR = re.compile(r"tt\.extern_elementwise|tt\.elementwise_inline_asm")
_MAKERS = {"xpu": "Intel", "cuda": "NVIDIA", "hip": "AMD"}


class Compiler:
    def __init__(self, backend: Backend, case: LoadedCase, facts: CompileOnly) -> None:
        self.backend, self.case, self.facts = backend, case, facts
        self.form, self.text = facts["form"], getattr(case.module, "IR", "")
        if problem := self._wrong_target():
            raise XnbError(problem)

    def _wrong_target(self) -> str | None:
        abilities, holds = self.backend.abilities, f"it holds {FORM_NAMES[self.form]}"
        vendor, arch = self.facts.get("vendor"), mlir.cuda_arch(self.text)
        fitting = f"cuda-sm{arch or 90}" if vendor == "cuda" else "intel-bmg"
        if not abilities.compiles:
            return f"{holds}, and the interpreter runs only Python. Use --target {fitting}."
        if self.form == "spirv" and self.backend.setup.kind != "intel-gpu":
            return f"{holds}, which xnb builds with ocloc. Use --target intel-bmg or its kin."
        is_bound = self.form == "ttgir" or _CALLS_VENDOR.search(self.text)
        if vendor and is_bound and not (abilities.vendor and abilities.vendor.name == vendor):
            fix = f"Use --target {fitting}, and --triton for the version that wrote it."
            if vendor == "hip":
                fix = "xnb has no target for that. Ask for the kernel's source."
            return f"{holds} that only {_MAKERS.get(vendor, vendor)}'s back end can compile. {fix}"
        return None

    def option_names(self) -> set[str]:
        """Return the options that still apply at this stage."""
        if self.form == "spirv":
            return {"grf_mode"}
        return self.backend.option_names() - (_FIXED_BY_TTGIR if self.form == "ttgir" else set())

    def build(self, config: Config) -> Answer:
        self.backend.watch.begin_launch()
        if self.form == "spirv":
            self._build_spirv(config)
        else:
            self._build_ir(config)
        return Answer("built")

    def _build_spirv(self, config: Config) -> None:
        mode = spell_grf_mode(config.get("grf_mode", "default"), numeric=False)
        if mode not in self.case.module.FLAGS:
            known = ", ".join(self.case.module.FLAGS)
            raise Refusal("unsupported", f"There is no grf_mode {mode}. There are: {known}.")
        self.backend.watch.begin_kernel(self.facts["kernel"], "")
        self.case.launch(None, config | {"grf_mode": mode})

    def _build_ir(self, config: Config) -> None:
        backend, watch = self.backend, self.backend.watch
        target = triton.runtime.driver.active.get_current_target()
        warps, arch = mlir.module_number(self.text, "num-warps"), mlir.cuda_arch(self.text)
        if self.form == "ttgir" and config.get("num_warps", warps) != warps:
            raise Refusal("unsupported", f"This TTGIR is laid out for num_warps={warps} only.")
        if arch and arch != target.arch:
            message = f"This TTGIR is for sm_{arch}. Use --target cuda-sm{arch}."
            raise Refusal("unsupported", message)
        config = backend.respell(config)

        def compile_it() -> Any:
            watch.current.ir[self.form] = self.text
            watch.enter("compile", "parse")  # the parent words a failure here, from the log
            self._parse(target)
            watch.enter("compile", "frontend")
            try:
                return self.case.launch(None, config)
            except Exception as error:
                if watch.stage != "frontend":
                    raise
                message = f"Triton refuses this IR or its options before any pass: {error!r}"
                raise Refusal("unsupported", message) from None

        backend.compile(self.facts["kernel"], "", compile_it, load=backend.abilities.builds_for_gpu)

    def _parse(self, target: Any) -> None:
        context = ir.context()
        ir.load_dialects(context)
        triton.compiler.compiler.make_backend(target).load_dialects(context)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"kernel.{self.form}")
            path.write_text(self.text)
            ir.parse_mlir_module(str(path), context)
