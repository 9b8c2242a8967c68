"""The command line. A finished sweep exits 0, or 1 with --check if anything fails; misuse exits 2."""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xnb
from xnb import probes
from xnb.api.sweeping import SEARCHES
from xnb.capturing.capture import capture_script
from xnb.cases.programs import is_tests
from xnb.cli import cache, doctor, hunt, isolate, repro, triage
from xnb.cli.axes import parse_axes
from xnb.files import bundled, cache_dir, user_path
from xnb.findings import groups
from xnb.importers import logs
from xnb.importers.attachments import kind_of
from xnb.model.abilities import INJECTIONS
from xnb.model.errors import ClusterError, XnbError
from xnb.notes import say
from xnb.views.text import for_terminal

Arguments = argparse.Namespace
EVERY_INTEL_GPU = "intel-gpus"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("xnb", description=xnb.__doc__)
    parser.add_argument("--version", action="version", version=f"xnb {xnb.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, about: str, *flags: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        sub.set_defaults(action=run)
        if "json" in flags:
            sub.add_argument("--json", action="store_true", help="print JSON")
        if "python" in flags:
            sub.add_argument("--python", help="use the torch and Triton of another Python")
        if "check" in flags:
            sub.add_argument(
                "--check",
                action="store_true",
                help="exit with 1 if a configuration fails, and with 2 if none could be checked",
            )
        if "folder" in flags:
            sub.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
        return sub

    command("doctor", _doctor, "show the environment, and which targets work", "json", "python")
    command("setup", _setup, "download Intel's compilers, which work without a GPU", "python")
    disk = command("cache", _cache, "show the disk space of compilers and compiled kernels", "json")
    disk.add_argument(
        "--remove",
        nargs="+",
        metavar="NAME",
        help="delete these: names from the list, toolchains or all",
    )
    command("init", _init, "copy the notebooks into a folder").add_argument("dir", metavar="DIR")

    flags = ("json", "python", "check")
    probe = command("probe", _probe, "test for a known fault, with a ready-made kernel", *flags)
    names = ", ".join([*probes.ALL, "checkup"])
    probe.add_argument("name", metavar="NAME", help=f"{names}, or your own probe's file")
    probe.add_argument("--case", metavar="CASE.py", help="test your kernel instead of the probe's")
    probe.add_argument("--full", action="store_true", help="sweep the probe's larger, slower grid")
    probe.add_argument(
        "--extra", action="append", metavar="PROBE.py", help="add your probe to a checkup"
    )
    sweep = command("sweep", _sweep, "try your kernel in many configurations", *flags)
    sweep.add_argument(
        "names",
        nargs="+",
        metavar="FILE",
        help="scripts, cases, or pytest's files, folders and node ids; their arguments go after --",
    )
    sweep.add_argument("--kernel", metavar="NAME", help="the kernel that the axes are for")
    for sub in (probe, sweep):
        add = sub.add_argument
        add(
            "--target",
            default="auto",
            help="where to compile and run; `xnb doctor` lists the targets (default: auto)",
        )
        add(
            "--triton",
            metavar="VERSION",
            help="the Triton to use: a version, latest or a wheel. Several, with commas, are compared",
        )
        add(
            "--axis",
            action="append",
            metavar="NAME=V1,V2",
            help="values to try, as in BLOCK=64,128 or BLOCK=64..4096. Give it once for each name",
        )
        add("--out", metavar="FILE", help="the results file (default: NAME.jsonl)")
        add(
            "--timeout",
            type=float,
            metavar="S",
            help="time limit for one configuration, in seconds",
        )
        add("--jobs", type=int, metavar="N", help="processes to use (default: one for each core)")
        add(
            "--scheduler",
            metavar="ADDRESS",
            help="measure on the workers of this Dask scheduler, as in tcp://127.0.0.1:8786",
        )
        add("--repeats", type=int, metavar="N", help="how often to run each configuration")
        add("--memory-gb", type=float, metavar="GB", help="memory limit for one configuration")
        add(
            "--search",
            choices=SEARCHES,
            help="boundary tries only the configurations near the change from pass to fail",
        )
        add("--inject", metavar="FAULT", help=f"simulate a fault: {', '.join(INJECTIONS)}")
        add("--refine", metavar="AXIS", help="find the exact value at which failures start")
        add("--again", action="store_true", help="also rerun what the results file already has")
        add(
            "--diagnose",
            action="store_true",
            help="run more checks, to tell a fault of the kernel from one of the compiler",
        )

    show = command("show", _show, "print the results of an earlier sweep", "json", "check")
    show.add_argument("--csv", action="store_true", help="print one row for each configuration")
    show.add_argument("--metric", help="numbers to show in the grid, such as run_ms")
    export = command(
        "export", _export, "write an issue comment, with pictures and a reproducer", "folder"
    )
    export.add_argument(
        "--form",
        help="follow the bug form of intel-xpu-backend-for-triton, torch-xpu-ops or flaggems",
    )
    export.add_argument("--no-run", action="store_true", help="write repro.py, but do not run it")
    export.add_argument("--metric", help="numbers to show in the heat map, such as run_ms")
    for sub in (show, export):
        sub.add_argument(
            "files", nargs="+", metavar="FILE", help="results files; several are shown together"
        )
        sub.add_argument(
            "--run", type=int, metavar="N", help="which sweep in the file; 0 is the oldest"
        )

    isolate.add_arguments(command("isolate", isolate.run, isolate.ABOUT, "json", "folder"))
    hunt.add_arguments(command("hunt", hunt.run, hunt.ABOUT, "json", "python", "folder"))
    repro.add_arguments(command("repro", repro.run, repro.ABOUT, "python"))

    diff = command("diff", _diff, "compare two sweeps", "json")
    for sub in (diff, export):
        sub.add_argument(
            "--names", metavar="A,B", help="what to call the sides, such as main,patch"
        )
    diff.add_argument("a", metavar="A", help="the results file from before the change")
    diff.add_argument("b", metavar="B", help="the results file from after it")
    triage.add_arguments(command("triage", triage.run, triage.ABOUT, "json", "python", "folder"))
    explain = command("explain", _explain, "explain the error in a log", "json")
    explain.add_argument("log", metavar="LOG", help="a file, or - for standard input")
    inductor = command(
        "import", _import, "write a case file for each kernel in an attachment", "folder"
    )
    inductor.add_argument(
        "file",
        metavar="FILE",
        help="output_code.py, IR, SPIR-V, a cache folder or its zip, or text that holds them",
    )
    capture = command(
        "capture",
        _capture,
        "run a script or tests, and write a case file for each kernel launch",
        "folder",
        "python",
    )
    capture.add_argument(
        "script",
        metavar="SCRIPT.py",
        help="or a test file, or a node id of pytest; its own arguments go after --",
    )
    capture.add_argument(
        "--triton", metavar="VERSION", help="the Triton that the script is written for"
    )
    capture.add_argument("--vendor", help="with no GPU, the kind to show: xpu, cuda or kunlunxin")
    capture.add_argument(
        "--grid", metavar="EXPR", help="the launch grid, if xnb cannot find its formula"
    )
    return parser


def _print(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_json(), indent=1) if as_json else result)


def _doctor(args: Arguments) -> None:
    found = doctor.examine(args.python)
    print(json.dumps(found, indent=1) if args.json else doctor.describe(found))


def _setup(args: Arguments) -> None:
    print(doctor.set_up(args.python))


def _cache(args: Arguments) -> None:
    if args.remove:
        print(f"xnb: removed {cache.readable(cache.remove(args.remove))}", file=sys.stderr)
    print(json.dumps(cache.to_json(), indent=1) if args.json else cache.describe())


def _init(args: Arguments) -> None:
    folder = user_path(args.dir)
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in sorted(bundled("notebooks").glob("*.ipynb")):
        copy = folder / notebook.name
        if copy.exists():
            print(f"kept   {copy}")
        else:
            print(f"wrote  {shutil.copyfile(notebook, copy)}")
    print(f"Start with: jupyter lab {folder / 'tour.ipynb'}")


def _sweep_options(args: Arguments) -> dict[str, Any]:
    options = {
        name: v for name, v in vars(args).items() if name in probes.Probe.OPTIONS and v is not None
    }
    stem = re.sub(r"\.py(?=::)|::|\W", "_", Path(args.name).absolute().name.removesuffix(".py"))
    options.setdefault(
        "out", f"{stem if '::' in args.name else Path(args.name).absolute().stem}.jsonl"
    )
    if args.axis:
        options["axes"] = parse_axes(args.axis)
    return options


def _probe(args: Arguments) -> bool:
    options = _sweep_options(args)
    if args.name == "checkup":
        if args.case or args.refine or args.search or args.full:
            raise XnbError(
                "--case, --full, --refine and --search are for one probe, not for the checkup."
            )
        checkup = probes.checkup(args.target, extra=args.extra or (), **options)
        return _finish(args, _diagnosed(args, checkup))
    if args.extra:
        raise XnbError("--extra is for the checkup. To run one probe of your own, name its file.")
    probe = probes.find(args.name)
    result = probe(args.target, case=args.case, full=args.full, **options)
    return _finish(args, _diagnosed(args, result))


def _sweep(args: Arguments) -> int:
    """A case that cannot be swept does not stop the others. The worst exit status holds."""
    tests = [name for name in args.names if is_tests(name)]  # pytest takes them together
    groups = [[name] for name in args.names if name not in tests] + ([tests] if tests else [])
    each = [Arguments(**vars(args), name=group[0], group=group) for group in groups]
    if len(each) == 1:
        return _finish(each[0], _sweep_one(each[0]))
    codes, results = [], list[xnb.Sweep]()
    for one in each:
        try:
            result = _sweep_one(one)
            results += result.sweeps.values() if isinstance(result, xnb.Suite) else [result]
            if not args.json:
                print(result, end="\n\n", flush=True)
            codes.append(int(_conclude(one, result)))
        except ClusterError:  # the next case would meet it too
            raise
        except XnbError as error:
            print(f"xnb: {one.name}: {error}", file=sys.stderr)
            codes.append(2)
    if args.json:
        print(json.dumps([result.to_json() for result in results], indent=1))
    elif results:
        print(xnb.Suite(results))
    return max(codes)


def _sweep_one(args: Arguments) -> Any:
    options = _sweep_options(args) | {"kernel": args.kernel, "args": args.rest}
    if args.target == EVERY_INTEL_GPU:
        return xnb.build_everywhere(args.group, diagnose=args.diagnose, **options)
    return _diagnosed(args, xnb.sweep(args.group, target=args.target, **options))


def _diagnosed(args: Arguments, result: Any) -> Any:
    return result.diagnose() if args.diagnose else result


def _finish(args: Arguments, result: Any) -> bool:
    _print(result, args.json)
    return _conclude(args, result)


def _conclude(args: Arguments, result: Any) -> bool:
    print(f"xnb: the results are in {_sweep_options(args)['out']}", file=sys.stderr)
    return args.check and _fails_check(result)


def _fails_check(result: Any) -> bool:
    sweeps = result.sweeps.values() if isinstance(result, xnb.Suite) else [result]
    is_red = any(groups.is_red(sweep.run) for sweep in sweeps)
    if not is_red:
        result.check()  # with nothing judged this raises: the case or the call is at fault
    return is_red


def _show(args: Arguments) -> bool:
    if args.json + args.csv + bool(args.metric) > 1:
        raise XnbError("Choose one of --json, --csv and --metric.")
    result = xnb.load(args.files, run=args.run)
    if args.csv:
        print(result.to_csv(), end="")
    elif args.metric and isinstance(result, xnb.Sweep):
        print(for_terminal(result.run, result.findings(), args.metric))
    else:
        _print(result, args.json)
    return args.check and _fails_check(result)


def _export(args: Arguments) -> None:
    if args.names and len(args.files) != 2:
        raise XnbError("--names is for a before and an after. Give two results files.")
    if args.names:
        result = xnb.diff(*(xnb.load(f, run=args.run) for f in args.files), names=args.names).both
    else:
        result = xnb.load(args.files, run=args.run)
    options = {"form": args.form, "run_repro": not args.no_run}
    if args.metric:
        if not isinstance(result, xnb.Sweep):
            raise XnbError(
                "--metric is for one sweep, and these results are of several. Add --run."
            )
        options["metric"] = args.metric
    print(result.export(args.out, **options))


def _diff(args: Arguments) -> None:
    _print(xnb.diff(args.a, args.b, names=args.names), args.json)


def _explain(args: Arguments) -> None:
    _print(logs.explain(logs.read_log(args.log)), args.json)


def _import(args: Arguments) -> None:
    cases = xnb.import_cases(args.file, args.out)
    print(*cases, sep="\n")
    for case in [case for case in cases if kind_of(case) == "spirv"][:1]:
        say(f"To build SPIR-V for each Intel GPU: xnb sweep {case} --target {EVERY_INTEL_GPU}")


def _capture(args: Arguments) -> None:
    cases = capture_script(
        args.script,
        args.out,
        args=args.rest,
        python=args.python,
        grid=args.grid,
        triton=args.triton,
        vendor=args.vendor,
    )
    print(*cases, sep="\n")


def main(argv: Sequence[str] | None = None) -> int:
    words, rest = list(sys.argv[1:] if argv is None else argv), []
    if words[:1] in (["capture"], ["sweep"]) and "--" in words:
        words, rest = words[: words.index("--")], words[words.index("--") + 1 :]
    args = _parser().parse_args(words, Arguments(rest=rest))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe's code page has no tick mark
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        code = args.action(args)  # True is 1
        sys.stdout.flush()
    except BrokenPipeError:  # xnb show | head
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except XnbError as error:
        print(f"xnb: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # a failed write does not name its file
        folders = filter(None, [getattr(args, "out", None), cache_dir(), tempfile.gettempdir()])
        where = "" if error.filename else f". xnb writes to {', '.join(map(str, folders))}"
        print(f"xnb: {error}{where}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(code or 0)
