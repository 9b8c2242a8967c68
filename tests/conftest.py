import os
import uuid

import pytest
from helpers import CASES, OWNER, ROOT
from hypothesis import settings
from kunlunxin import card  # noqa: F401

from xnb import cli
from xnb.engine.pool.warm import KEEPER
from xnb.targets import catalog

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


os.environ[OWNER] = uuid.uuid4().hex  # tests in one process share their warm workers
os.environ["XNB_SELF_CHECK"] = "0"  # many tests make a new stack; test_selfcheck.py turns it on
os.environ["XNB_XPU_INDEX"] = str(CASES)  # no wheel is there, and no test asks the real index


@pytest.fixture
def own_workers(monkeypatch):
    """For a test that counts or kills processes."""
    KEEPER.shut_down()
    monkeypatch.setenv(OWNER, uuid.uuid4().hex)
    yield
    KEEPER.shut_down()


@pytest.fixture
def fake(monkeypatch):
    """Plug in the fake Intel GPU of tests/fakes."""
    overlay = catalog.resolve("intel-cpu").overlay
    folders = [ROOT / "tests" / "fakes", overlay, ROOT]  # the fake imports xnb before boot.py runs
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    """Run the command line in tmp_path: the exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        code = cli.main([str(word) for word in words])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    """The tests themselves run in parallel."""
    monkeypatch.setattr("xnb.engine.evaluate.default_jobs", lambda: 1)
