"""Scrubbing removes what is private, and changes no verdict and no code's meaning."""

import ast
import getpass
import json
import socket
import sys

import pytest
from helpers import made_up
from hypothesis import given, settings
from hypothesis import strategies as st

import xnb
from xnb.engine.identity import identity
from xnb.export.scrub import Scrubber, scrubbed, scrubbed_together
from xnb.model.source import Source
from xnb.pysource.text import map_text
from xnb.store.lines import lines_of
from xnb.targets.target import Target
from xnb.worker.survey import take_survey

TOKENS = ["ghp_" + "a1" * 18, "ghp_" + "b2" * 18]
PRIVATE = ["zelda", "ganon", "gpubox7", *TOKENS]
VALUES = [
    *("/home/zelda/x", "/home/ganon/x", "/home/zelda", r"C:\Users\ganon\x", "~/x", "~1/x", "~"),
    *("zelda", "ganon", "USER", "USER1", "gpubox7", "HOST", *TOKENS, "REDACTED"),
    *("zelda@lab.org", "ganon@lab.org", "USER@HOST", "plain", "wrong"),
    *("/opt/a/site-packages/x", "/opt/b/site-packages/x"),
]
NAMES = ["mode", "kind", "id", "status", "run", "source", "ir", "config", "env.DUMP"]
CODE = [
    "y = lhs@rhs.mT",
    "y = lhs.real@rhs.data + total /root",
    "f(token=block_1024x, MAX_TOKEN=10485760)",
    "y = f'{lhs@rhs.mT} é /home/zelda/x'  # ganon@lab.org",
    "y = ('/home/'  # /home/ganon\n     'zelda/x')",
    'y = """\n/home/ganon/y\n""", b"/home/zelda/z"',
    r"y = 'C:\\Users\\ganon\\x', r'C:\Users\ganon\y'",
]


def published(run):
    return json.dumps(list(lines_of(run)))


def code_alone(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            node.value = type(node.value)()
    return ast.dump(tree), [statement.lineno for statement in tree.body]


@settings(max_examples=60)
@given(
    name=st.sampled_from(NAMES),
    failing=st.dictionaries(st.sampled_from(VALUES), st.booleans(), min_size=2, max_size=8),
    lines=st.lists(st.sampled_from(CODE), max_size=4),
    user=st.sampled_from(["zelda", "wrong", "mismatch", "rhs", "error", "BLOCK"]),
)
def test_scrubbing_changes_no_verdict_and_no_codes_meaning(name, failing, lines, user):
    source = "\n".join([*lines, f"FAILS = {failing!r}", "HOMES = '/home/zelda', '/home/ganon'"])
    wrong = {"status": "wrong", "cause": "mismatch", "metrics": {"max_abs_error": 1}}
    sweep = made_up(
        {name: list(failing), "BLOCK": [1, 2]},
        lambda BLOCK, **config: wrong if failing[config[name]] and BLOCK > 1 else "pass",
        source=source,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(getpass, "getuser", lambda: user)
        patch.setattr(socket, "gethostname", lambda: "gpubox7")
        public = xnb.Sweep(scrubbed(sweep.run))

    def outcomes(each):
        cells = [(r.status, r.cause, r.metrics, r.config["BLOCK"]) for r in each.records]
        findings = [(f.count, f.irrelevant, bool(f.rule)) for f in each.findings()]
        return cells, findings, each.verdict.partition(",")[0], list(each.axes)

    assert outcomes(public) == outcomes(sweep)
    text = public.run.source.text
    assert code_alone(text) == code_alone(source)
    fails = ast.literal_eval(ast.parse(text).body[-2].value)
    assert [fails[value] for value in public.axes[name]] == list(failing.values())
    assert [word for word in PRIVATE if word in published(public.run)] == []


def test_code_that_takes_a_value_apart_still_tells_two_apart():
    source = "def slow(path): return path.startswith('/home/zelda')\nhome = '/home/%s/x' % 'a'"
    axes = {"path": ["/home/zelda/x", "/home/ganon/x"]}
    public = scrubbed(made_up(axes, lambda path: "pass", source=source).run)
    exec(public.source.text, names := {})
    assert [names["slow"](path) for path in public.axes["path"]] == [True, False]


def test_code_stays_in_a_log_and_in_a_string_that_is_a_program():
    program = "def f(lhs, rhs):\n    return lhs@rhs.mT\n"
    source = f"exec({program!r})\nAPI_KEY = 'open-sesame'"
    failure = {"status": "crash", "log": f"{program} with open-sesame"}
    public = scrubbed(made_up({"n": [1]}, lambda n: failure, source=source).run)
    assert public.source.text == source.replace("open-sesame", "REDACTED")
    assert public.records[0].log == f"{program} with REDACTED"
    assert (
        map_text("def f(:\n  'old'", lambda text: text.replace("old", "new")) == "def f(:\n  'new'"
    )


def test_a_very_long_expression_is_scrubbed():
    source = "x = 'old'" + " + y" * 1500
    assert map_text(source, lambda text: text.replace("old", "new")) == source.replace("old", "new")


def test_keys_and_xnbs_own_fields_are_scrubbed_too():
    metrics = {"/home/zelda/a": 1, "/home/ganon/a": 2, "zelda_ms": 3}
    failure = {"status": "crash", "cause": "/home/zelda/c", "stage": TOKENS[0], "metrics": metrics}
    run = made_up({"n": [1], "env.HF_TOKEN": ["open-sesame"]}, lambda **_: failure).run
    run.header["environment"]["/home/zelda/e"] = "1"
    public = scrubbed(run)
    assert list(public.records[0].metrics.values()) == [1, 2, 3]
    assert [word for word in [*PRIVATE, "sesame"] if word in published(public)] == []


def test_runs_that_share_a_file_keep_their_names_apart():
    runs = [made_up({"n": [1]}, lambda n: "pass").run for _ in range(2)]
    for run, user in zip(runs, PRIVATE):
        run.header["case"].update(name=f"{user}_sum", path=f"/home/{user}/{user}_sum.py")
    assert [run.name for run in scrubbed_together(runs)] == ["USER1_sum", "USER2_sum"]


def test_only_known_switches_are_stored_and_every_switch_counts(monkeypatch):
    def swept_with(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            target = Target("interpreter", "interpreter", sys.executable, take_survey())
        return identity(Source("case", ""), "", target), target.facts_that_took_part()

    plain = swept_with()
    assert swept_with(NEO4J_AUTH="neo4j/hunter2") == plain
    for name in ("TRITON_SERVER_URL", "TRITON_INTEL_LICENSE", "IGC_LOGIN", "DISABLE_FOR", "SYCL_X"):
        one, other = swept_with(**{name: "hunter2"}), swept_with(**{name: "hunter3"})
        assert one[0] != other[0] != plain[0] and one[1] != other[1]
        assert name not in str(one[1]) and "hunter" not in str(one[1])
    known = {"IGC_ExtraOCLOptions": "-a -b", "NEOReadDebugKeys": "1", "TRITONXPU_OTHER_SIM": "1"}
    stored = swept_with(**known)[1]["switches"]
    assert all(f"{name}={value}" in stored for name, value in known.items())


def test_an_older_files_other_variables_are_not_exported():
    def swept(switches):
        sweep = made_up({"n": [1]}, lambda n: "pass")
        sweep.run.header["environment"]["switches"] = switches
        return sweep

    a = swept("NEO4J_AUTH=neo4j/my hunter TRITON_DEBUG=1 TRITON_URL=hunter.example")
    both = xnb.diff(a, swept("TRITON_DEBUG=hunter"))
    for text in (published(scrubbed(a.run)), published(scrubbed(both.both.run)), repr(both)):
        assert "TRITON_DEBUG=1" in text and "hunter" not in text and "NEO4J" not in text


def test_a_cache_in_a_folder_of_the_system_is_not_named(monkeypatch):
    monkeypatch.setenv("XNB_CACHE", "/tmp/team7")
    log = "Command was: /tmp/team7/toolchain/ocloc compile"
    assert Scrubber(log).text(log) == "Command was: ~/.cache/xnb/toolchain/ocloc compile"
