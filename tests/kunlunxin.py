"""Plugs in the fake of tests/fakes/kunlunxin."""

import os

import pytest
from helpers import ROOT, upstream_triton

from xnb.model.vendors import KUNLUNXIN

OLD, NEW = "3.0.0", "3.6.0"


@pytest.fixture
def card(monkeypatch, tmp_path_factory):
    """Gives the fake's folder. That is the same in each test, so that they share their workers."""
    folder = tmp_path_factory.getbasetemp() / "card"
    folder.mkdir(exist_ok=True)
    for file in folder.iterdir():
        file.unlink()

    def plug_in(version):
        path = [ROOT / "tests" / "fakes" / "kunlunxin", upstream_triton(version)]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, path)))
        monkeypatch.setenv("FAKE_CARD", str(folder))
        monkeypatch.setenv("TRITON_XPU_ARCH", "3")  # so that the stack is not taken for upstream's
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        monkeypatch.setitem(vars(KUNLUNXIN), "survives_fork", True)  # the fake does
        return folder

    return plug_in
