"""A target that is ready to be used."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from xnb.model.abilities import Abilities, Kind, abilities_of
from xnb.model.header import TargetHeader
from xnb.model.jobs import Settings, Setup, Survey
from xnb.model.switches import publishable
from xnb.model.vendors import INTEL

_GPU_FACTS = ("gpu", "driver", "level_zero", "kunlunxin_runtime")


@dataclass(frozen=True)
class Target:
    name: str
    kind: Kind
    python: str
    survey: Survey
    inject: str | None = None
    overlay: str | None = None  # a folder that holds another Triton, put first on sys.path
    settings: Settings = field(default_factory=Settings)
    tools: dict[str, str] = field(default_factory=dict)  # the versions of those that xnb found
    triton: str | None = None  # the exact version, if one was asked for

    @property
    def abilities(self) -> Abilities:
        return abilities_of(self.name, self.kind)

    @property
    def environment(self) -> dict[str, str | None]:
        chosen = {"triton": self.triton} if self.triton else {}
        return self.survey.environment | self.tools | chosen

    @property
    def emulated(self) -> Target:
        """The same target with xnb's emulator in place of Intel's CPU runtime, if it has that."""
        return (
            replace(self, settings=self.settings | {"emulate": True})
            if self.abilities.emulates
            else self
        )

    @property
    def setup(self) -> Setup:
        return Setup(self.name, self.kind, self.inject, self.settings, tools=self.tools)

    def facts_that_took_part(self) -> dict[str, str]:
        """Return the environment for a header, without any GPU that took no part."""
        unused = [] if self.abilities.on_device else [*_GPU_FACTS]
        if not self.abilities.on_device and "ocloc" not in self.settings:
            unused.append("igc")
        facts = self.environment
        if self.abilities.on_device and self.abilities.vendor is INTEL:
            facts = facts | {"agama": self.survey.agama}
        return publishable({k: v for k, v in facts.items() if v and k not in unused})

    def header(self, device: str | None = None) -> TargetHeader:
        vendor = self.abilities.vendor
        hardware = device or self.settings.get("title") or (vendor and vendor.hardware)
        sizes = {k: v for k, v in self.settings.items() if isinstance(v, int)}
        header: TargetHeader = {
            "name": self.name,
            "kind": self.kind,
            "inject": self.inject,
            "summary": self.abilities.summary.format(hardware=hardware),
            "python": self.python,
            "limits": {name: size for name, size in sizes.items() if name.endswith("_bytes")},
            "ocloc_device": self.settings.get("ocloc"),
        }
        if self.triton:
            header["triton"] = self.triton
        return header
