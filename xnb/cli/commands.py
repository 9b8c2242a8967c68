"""The commands. Each declares its arguments, reads them and does its work.

`xnb --help` loads this file, so a command imports what it needs itself.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import runpy
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import xnb
from xnb.api.options import options_of
from xnb.cli.line import CommandLine
from xnb.files import bundled, user_path
from xnb.model.errors import ClusterError, XnbError
from xnb.notes import say

Command = Callable[[CommandLine], int | None]  # it may return an exit status
COMMANDS: dict[str, tuple[str, Command]] = {}


def _command(name: str, about: str) -> Callable[[Command], Command]:
    return lambda function: COMMANDS.setdefault(name, (about, function))[1]


@_command("doctor", "show the environment, and which targets work")
def _doctor(line: CommandLine) -> None:
    from xnb.cli import doctor

    line.add_json()
    line.add_options("python")
    args, options = line.read()
    found = doctor.examine(**options)
    print(json.dumps(found, indent=1) if args.json else doctor.describe(found))


@_command("setup", "download Intel's compilers, which work without a GPU")
def _setup(line: CommandLine) -> None:
    from xnb.cli import doctor

    line.add_options("python")
    _, options = line.read()
    print(doctor.set_up(**options))


@_command("cache", "show the disk space of compilers and compiled kernels")
def _cache(line: CommandLine) -> None:
    from xnb.cli import cache

    line.add_json()
    line.add_argument(
        "--remove", nargs="+", metavar="NAME", help="delete these: listed names, toolchains or all"
    )
    args, _ = line.read()
    if args.remove:
        say(f"removed {cache.readable(cache.remove(args.remove))}")
    print(json.dumps(cache.to_json(), indent=1) if args.json else cache.describe())


@_command("init", "copy the notebooks into a folder")
def _init(line: CommandLine) -> None:
    line.add_argument("dir", metavar="DIR")
    args, _ = line.read()
    folder = user_path(args.dir)
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in sorted(bundled("notebooks").glob("*.ipynb")):
        copy = folder / notebook.name
        print(f"kept   {copy}" if copy.exists() else f"wrote  {shutil.copyfile(notebook, copy)}")
    print(f"Start with: jupyter lab {folder / 'tour.ipynb'}")


@_command("probe", "test for a known fault, with a ready-made kernel")
def _probe(line: CommandLine) -> int:
    from xnb import probes

    names = ", ".join([*probes.ALL, "checkup"])
    line.add_argument("name", metavar="NAME", help=f"{names}, or your own probe's file")
    line.add_argument("--case", metavar="CASE.py", help="test your kernel instead of the probe's")
    line.add_switch("--full", "sweep the probe's larger, slower grid")
    line.add_argument(
        "--extra", action="append", metavar="PROBE.py", help="add your probe to a checkup"
    )
    line.add_options("target", "axes", *sorted(probes.Probe.OPTIONS - {"out"}))
    _add_results_options(line)
    args, options = line.read()
    options["out"] = args.out = args.out or _results_file(args.name)
    if args.name == "checkup":
        if args.case or args.refine or args.search or args.full:
            raise XnbError(
                "--case, --full, --refine and --search are for one probe, not for the checkup."
            )
        result: xnb.Sweep | xnb.Suite = probes.checkup(extra=args.extra or (), **options)
    elif args.extra:
        raise XnbError("--extra is for the checkup. To run one probe of your own, name its file.")
    else:
        result = probes.find(args.name)(case=args.case, full=args.full, **options)
    line.show(result)
    say(f"the results are in {args.out}")
    return _status(line, result)


@_command("sweep", "try your kernel in many configurations")
def _sweep(line: CommandLine) -> int:
    """Sweep each file. One that cannot be swept stops no other, and the worst exit status holds."""
    from xnb.api.suite import sweeps_of
    from xnb.cases.programs import is_tests

    line.add_argument(
        "names",
        nargs="+",
        metavar="FILE",
        help="scripts, cases, or pytest's files, folders and node ids; their arguments go after --",
    )
    line.add_options_of(xnb.sweep, "out")
    _add_results_options(line)
    rest = line.take_rest()
    args, options = line.read()
    tests = [name for name in args.names if is_tests(name)]  # pytest takes them together
    groups = [[name] for name in args.names if name not in tests] + ([tests] if tests else [])
    is_alone = len(groups) == 1
    statuses, sweeps = [], []
    for group in groups:
        out = args.out or _results_file(group[0])
        try:
            result = xnb.sweep(group, out=out, args=rest, **options)
            sweeps += sweeps_of(result)
            if is_alone:
                line.show(result)
            elif not args.json:
                print(result, end="\n\n", flush=True)
            say(f"the results are in {out}")
            statuses.append(_status(line, result))
        except XnbError as error:
            if is_alone or isinstance(error, ClusterError):  # the next case would meet it too
                raise
            say(f"{group[0]}: {error}")
            statuses.append(2)
    if sweeps and not is_alone:
        line.show(xnb.Suite(sweeps))
    elif args.json and not is_alone:
        print("[]")
    return max(statuses)


def _add_results_options(line: CommandLine) -> None:
    line.add_argument("--out", metavar="FILE", help="the results file (default: NAME.jsonl)")
    line.add_json()
    line.add_check()


def _results_file(name: str) -> str:
    path = Path(name).absolute()
    if "::" not in name:
        return f"{path.stem}.jsonl"
    return re.sub(r"\.py(?=::)|::|\W", "_", path.name.removesuffix(".py")) + ".jsonl"


def _status(line: CommandLine, result: xnb.Sweep | xnb.Suite) -> int:
    """Return 1 if --check was given and a configuration fails."""
    from xnb.api.suite import sweeps_of
    from xnb.findings.groups import is_red

    if line.args.check:
        if any(is_red(sweep.run) for sweep in sweeps_of(result)):
            return 1
        result.check()  # with nothing judged this raises: the case or the call is at fault
    return 0


@_command("show", "print the results of an earlier sweep")
def _show(line: CommandLine) -> int:
    from xnb.findings.blocks import as_terminal
    from xnb.views.text import sweep_blocks

    line.add_argument("files", nargs="+", metavar="FILE", help="results files, shown together")
    line.add_options("run", "metric")
    line.add_switch("--csv", "print one row for each configuration")
    line.add_json()
    line.add_check()
    args, _ = line.read()
    if args.json + args.csv + bool(args.metric) > 1:
        raise XnbError("Choose one of --json, --csv and --metric.")
    result = xnb.load(args.files, run=args.run)
    if args.csv:
        print(result.to_csv(), end="")
    elif args.metric and isinstance(result, xnb.Sweep):
        print(as_terminal(sweep_blocks(result.run, result.findings, args.metric)))
    else:
        line.show(result)
    return _status(line, result)


@_command("export", "write an issue comment, with pictures and a reproducer")
def _export(line: CommandLine) -> None:
    line.add_argument("files", nargs="+", metavar="FILE", help="results files, shown together")
    line.add_options("out", required=True)
    line.add_options("run", "form", "metric", "names")
    line.add_switch("--no-run", "write repro.py, but do not run it")
    args, _ = line.read()
    if args.names and len(args.files) != 2:
        raise XnbError("--names is for a before and an after. Give two results files.")
    if args.names:
        result = xnb.diff(*(xnb.load(f, run=args.run) for f in args.files), names=args.names).both
    else:
        result = xnb.load(args.files, run=args.run)
    if args.metric and not isinstance(result, xnb.Sweep):
        raise XnbError("--metric is for one sweep, and these results are of several. Add --run.")
    metric = {"metric": args.metric} if args.metric else {}
    print(result.export(args.out, form=args.form, run_repro=not args.no_run, **metric))


@_command(
    "isolate", "find the smallest kernel, the passes and the versions for each failure of a sweep"
)
def _isolate(line: CommandLine) -> None:
    from xnb.findings.blocks import as_terminal
    from xnb.findings.isolated import isolated_findings
    from xnb.isolate.steps import write_case
    from xnb.views.isolated import isolated_blocks

    sweep, options = _failing_sweep(line, xnb.Sweep.isolate)
    args = line.args

    def write_cases() -> list[dict[str, Any]]:
        return [
            {"case": str(write_case(each.small, each.number, args.out)), **each.to_json()}
            for each in isolated_findings(sweep.run)
        ]

    try:
        sweep.isolate(**options)
    except KeyboardInterrupt:
        if found := write_cases():
            say(f"interrupted. The smallest so far: {', '.join(each['case'] for each in found)}")
        raise
    found = write_cases()
    in_time = not any(each["stopped"] for each in found)
    exported = sweep.export(args.out, run_repro=in_time) if found else ""
    if args.json:
        print(json.dumps({"findings": found}, indent=1))
    else:
        answer = as_terminal(isolated_blocks(sweep.run, sweep.findings)) if found else sweep
        print(answer, *(f"The small case: {each['case']}" for each in found), exported, sep="\n")


@_command("workaround", "find a change to your code that avoids the fault, and write it as a patch")
def _workaround(line: CommandLine) -> int:
    """Return 1 if the sweep fails and no workaround is found."""
    from xnb.findings.blocks import as_terminal
    from xnb.views.workaround import workaround_blocks

    sweep, options = _failing_sweep(line, xnb.Sweep.workaround)
    try:
        sweep.workaround(**options)
    finally:  # after an interrupt too
        stored = sweep.run.workaround
        found = bool(stored and stored["found"])
        exported = sweep.export(line.args.out, run_repro=False) if found else ""
        if line.args.json:
            print(json.dumps(stored, indent=1))
        elif stored:
            print(as_terminal(workaround_blocks(sweep.run)), exported, sep="\n\n")
    return int(bool(sweep.findings) and not found)


def _failing_sweep(line: CommandLine, tool: Callable[..., Any]) -> tuple[xnb.Sweep, dict[str, Any]]:
    """Read the arguments of a tool that works on one sweep. Return that, and the tool's options."""
    from xnb.api.suite import sweeps_of
    from xnb.export.folder import check_folder

    line.add_argument("file", metavar="RESULTS", help="a results file; it gets what is found")
    line.add_options("out", required=True)
    line.add_options_of(tool)
    line.add_options_of(xnb.load)
    line.add_json()
    args, options = line.read()
    check_folder(options.pop("out"))
    user_path(args.out).mkdir(parents=True, exist_ok=True)  # so that a bad name costs no search
    loading = {name: options.pop(name) for name in options.keys() & options_of(xnb.load)}
    sweeps = sweeps_of(xnb.load(args.file, **loading))
    failing = [each for each in sweeps if each.failed]
    sweep = (failing or sweeps)[-1]
    if len(failing) > 1:
        say(f"{len(failing)} cases fail. This takes {sweep.run.name}; --run chooses another.")
    return sweep, options


@_command("hunt", "generate kernels, and report the distinct faults that they show in the compiler")
def _hunt(line: CommandLine) -> None:
    line.add_options_of(xnb.hunt)
    line.add_json()
    _, options = line.read()
    if file := options.get("operations"):
        try:
            options["operations"] = runpy.run_path(file).get("OPERATIONS")
        except Exception as error:
            raise XnbError(f"Cannot run {file}: {type(error).__name__}: {error}") from None
        if not options["operations"]:
            raise XnbError(
                f"{file} has no operations. Set OPERATIONS = [xnb.Operation(...)] in it."
            )
    line.show(xnb.hunt(**options))


@_command("repro", "run an exported repro.py on a target; exits 1 while it fails")
def _repro(line: CommandLine) -> int:
    """Run the script, and return the exit status that it would."""
    from xnb.export import reproducer, verification
    from xnb.model.axes import describe
    from xnb.targets import catalog

    line.add_argument("script", metavar="REPRO.py")
    line.add_options("target", required=True)
    line.add_options("triton", "python", "inject")
    line.add_switch("--passing", "run the configuration that passed")
    args, options = line.read()
    script = verification.ReproScript.read(user_path(args.script))
    target = catalog.resolve(options.pop("target"), **options)
    outcome = verification.run(script, target, passing=args.passing)
    if outcome == "cannot test":
        doubt = " With no reference, the passing configuration must agree with the interpreter."
        print(
            f"Cannot test: see the error above.{doubt if script.expected == 'interpreter' else ''}"
        )
        return verification.CANNOT_TEST
    place = reproducer.place_of(target.name, target.abilities, target.inject)
    where = f"{place} (Triton {target.environment.get('triton')})"
    config = describe(script.passing if args.passing and script.passing else script.failing)
    if outcome == "failed":
        print(f"FAILS on {where}: {config}")
        return 1
    if place != script.seen_on.removesuffix(verification.WITH_FIXES) and not args.passing:
        print(
            f"No failure on {where}. That does not show a fix: the bug was seen on {script.seen_on}."
        )
        return 0 if target.abilities.on_device else verification.CANNOT_TEST
    verb = "passes" if script.expected else "runs" if target.abilities.runs else "compiles"
    print(f"{verb} on {where}: {config}")
    return 0


@_command("diff", "compare two sweeps")
def _diff(line: CommandLine) -> None:
    line.add_argument("a", metavar="A", help="the results file from before the change")
    line.add_argument("b", metavar="B", help="the results file from after it")
    line.add_options("names")
    line.add_json()
    args, options = line.read()
    line.show(xnb.diff(args.a, args.b, **options))


@_command("triage", "go from a pasted thread, or its attachments, to an answer")
def _triage(line: CommandLine) -> None:
    line.add_argument(
        "files", nargs="+", metavar="FILE", help="the thread, logs, scripts, IR, SPIR-V or a cache"
    )
    line.add_options_of(xnb.triage)
    line.add_json()
    args, options = line.read()
    with _stdout_as_stderr():
        result = xnb.triage(args.files, **options)
        if result.untrusted and _user_trusts(result.untrusted):
            options["trust"] = True
            result = xnb.triage(args.files, **options)
    line.show(result)


def _user_trusts(files: list[Path]) -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    print("The report holds a stranger's code:", *files, sep="\n  ", file=sys.stderr)
    print("Have you read it, and may xnb run it? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextlib.contextmanager
def _stdout_as_stderr() -> Iterator[None]:
    """Keep what the report's script prints apart from the answer."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@_command("explain", "explain the error in a log")
def _explain(line: CommandLine) -> None:
    from xnb.importers import logs

    line.add_argument("log", metavar="LOG", help="a file, or - for standard input")
    line.add_json()
    args, _ = line.read()
    line.show(logs.explain(logs.read_log(args.log)))


@_command("import", "write a case file for each kernel in an attachment")
def _import(line: CommandLine) -> None:
    from xnb.importers.attachments import kind_of

    line.add_argument(
        "file",
        metavar="FILE",
        help="output_code.py, IR, SPIR-V, a cache folder or its zip, or text that holds them",
    )
    line.add_options("out", required=True)
    args, _ = line.read()
    cases = xnb.import_cases(args.file, args.out)
    print(*cases, sep="\n")
    if spirv := [case for case in cases if kind_of(case) == "spirv"]:
        say(f"To build SPIR-V for each Intel GPU: xnb sweep {spirv[0]} --target intel-gpus")


@_command("capture", "run a script or tests, and write a case file for each kernel launch")
def _capture(line: CommandLine) -> None:
    from xnb.capturing.capture import capture_script

    line.add_argument(
        "script",
        metavar="SCRIPT.py",
        help="or a test file, or a node id of pytest; its own arguments go after --",
    )
    line.add_options_of(capture_script)
    line.add_argument("--vendor", help="with no GPU, the kind to show: xpu, cuda or kunlunxin")
    rest = line.take_rest()
    args, options = line.read()
    print(*capture_script(args.script, args=rest, vendor=args.vendor, **options), sep="\n")
