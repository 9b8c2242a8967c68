"""Write triton_names.json: `python data/triton_names.py FOLDER...`, the oldest release first.

Each folder holds one release: `pip install --no-deps --target FOLDER triton==VERSION`.
"""

import importlib
import inspect
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

MODULES = "triton triton.language triton.language.math triton.language.core triton.language.extra"
PACKAGES = "triton triton.tools triton.language triton.language.extra triton.experimental"


def names_here() -> list[str]:
    import triton
    import triton.language as tl

    owners = {name: importlib.import_module(name) for name in MODULES.split()}
    names = set()
    for prefix, owner in (owners | {"tensor": tl.tensor, "dtype": tl.dtype}).items():
        for name, value in vars(owner).items():
            is_own = str(getattr(value, "__module__", "triton")).startswith("triton")
            is_public = not name.startswith("_") or name.startswith("_experimental")
            if is_public and is_own and not inspect.ismodule(value):
                names.add(f"{prefix}.{name}")
    for package in PACKAGES.split():
        folder = Path(triton.__file__).parents[1].joinpath(*package.split("."))
        names |= {f"{package}.{module.name}" for module in pkgutil.iter_modules([str(folder)])}
    for name, value in [*vars(tl).items(), ("jit", triton.jit)]:
        function = value.__init__ if name == "range" else getattr(value, "fn", value)
        if inspect.isfunction(function):
            keywords = inspect.signature(function).parameters
            names |= {f"{name}({word}=)" for word in keywords if not word.startswith("_")}
    return [".".join(triton.__version__.split(".")[:2]), *sorted(names)]


def main(folders: list[str]) -> None:
    releases = {}
    for folder in folders:
        env = os.environ | {"PYTHONPATH": folder}
        version, *names = json.loads(subprocess.check_output([sys.executable, __file__], env=env))
        releases[version] = set(names)
    oldest, *_, newest = releases
    lines = []
    for name in sorted(set.union(*releases.values())):
        having = [version for version, names in releases.items() if name in names]
        ends = [
            None if having[0] == oldest else having[0],
            None if having[-1] == newest else having[-1],
        ]
        if any(ends):
            lines.append(f"{json.dumps(name)}: {json.dumps(ends)}")
    Path(__file__).with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1:]:
        main(sys.argv[1:])
    else:
        print(json.dumps(names_here()))
