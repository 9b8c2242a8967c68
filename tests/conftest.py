import uuid

import pytest
from helpers import OWNER
from hypothesis import settings

from xnb import cli
from xnb.engine.pool.warm import KEEPER

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_workers(monkeypatch):
    monkeypatch.setenv(OWNER, uuid.uuid4().hex)
    yield
    KEEPER.shut_down()  # the next test has another environment, and could not use them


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
