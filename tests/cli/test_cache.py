"""xnb cache, and the bound on compiled kernels. Neither touches what is not xnb's own."""

import json
import os
import time

import pytest

import xnb
from xnb.engine.evaluate import Evaluator
from xnb.engine.options import Options
from xnb.engine.pool import kernel_cache
from xnb.targets import catalog


def entry(folder, days_old=0):
    folder.mkdir(parents=True)
    (folder / "kernel.bin").write_bytes(bytes(1000))
    for path in (folder / "kernel.bin", folder):
        os.utime(path, (time.time() - days_old * 86400,) * 2)
    return folder


@pytest.fixture
def users_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XNB_CACHE", str(tmp_path / "xnb"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    names = (
        "triton/ABCDEF",
        "triton/0123456789abcdef/a",
        "xnb/kernels/mine/a",
        "xnb/toolchain/gcc",
    )
    folders = [entry(tmp_path / name, 99) for name in names]
    yield
    assert all((folder / "kernel.bin").exists() for folder in folders)


def test_a_call_ends_by_pruning_the_oldest_kernels(users_own, monkeypatch):
    entries = [entry(kernel_cache.folder("ours") / str(days), days) for days in (3, 2, 1, 0)]
    target = catalog.resolve("interpreter")
    for limit, left in (("2.5e-6", ["1", "0"]), ("0", ["0"])):  # the youngest may be in use
        monkeypatch.setenv("XNB_KERNEL_CACHE_GB", limit)
        with Evaluator(target, Options()) as evaluator, evaluator.temporary_folder():
            pass
        assert [each.name for each in entries if each.exists()] == left
    monkeypatch.setenv("XNB_KERNEL_CACHE_GB", "much")
    with pytest.raises(xnb.XnbError, match="a number of GB"):
        Evaluator(target, Options())


def test_the_command_shows_and_removes(users_own, tmp_path, shell):
    def sizes(*flags):
        return json.loads(shell("cache", "--json", *flags)[1])["bytes"]

    entry(kernel_cache.folder("ours") / "a")
    for name in ("triton-3.4.0-py3.11", "ocloc"):
        entry(tmp_path / "xnb" / "toolchain" / name)
    assert sizes() == {"ocloc": 1000, "triton-3.4.0-py3.11": 1000, "kernels": 1000}
    assert "2,000 MB" in shell("cache")[1]
    code, _, err = shell("cache", "--remove", "ocloc", "gcc")
    assert code == 2 and "There are: ocloc" in err
    assert sizes("--remove", "ocloc") == {"triton-3.4.0-py3.11": 1000, "kernels": 1000}
    assert sizes("--remove", "all") == {"kernels": 0}
