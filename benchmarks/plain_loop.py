"""The baseline: launch a case's configurations one after another, with no xnb and no checking.

python plain_loop.py CASE.py DEVICE CONFIGS_AS_JSON
"""

import json
import runpy
import sys

import torch

path, device, configs = sys.argv[1:]
case = runpy.run_path(path)
for config in json.loads(configs):
    inputs = case["make_inputs"](config.pop("n"), device, **config.pop("inputs", {}))
    try:
        case["launch"](inputs, **config)
        if device == "cuda":
            torch.cuda.synchronize()
    except Exception as error:
        print(config, error, file=sys.stderr)
