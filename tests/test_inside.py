"""Looking inside one configuration: its record, its IR, its values and its tensors."""

import copy
import json
import pickle

import xnb
from xnb.views.code import MAX_SHOWN, Code

RECORDED = "intel-cpu-running_total_miscompile"


def test_displays_keep_the_released_types():
    sweep = xnb.recorded(RECORDED)
    record, files, diff = sweep.cell(), sweep.ir(), sweep.ir_diff()
    assert record in sweep.records and "mismatch" in record._repr_html_()
    plain = json.loads(json.dumps([files, diff]))
    assert plain == [files, diff] == pickle.loads(pickle.dumps([files, diff]))
    assert '<span class="k">tt.func</span>' in files._repr_html_()
    assert '<span class="k">tt.func</span>' in copy.deepcopy(files)[min(files)]._repr_html_()
    assert '<span class="gi">+' in diff._repr_html_()


def test_users_text_stays_text_and_long_ir_is_cut():
    record = xnb.recorded("intel-bmg-register-spill").cell()
    record.message = record.log = record.cause = record.config["dtype"] = "</pre><img src=x>"
    record.metrics["<img src=x>"] = 1
    assert "<img" not in record._repr_html_() and "&lt;img" in record._repr_html_()
    shown = Code("%1 = add i32 %0, 1\n" * 100_000, "llir")._repr_html_()
    assert "of 100,000 lines" in shown and len(shown) < 8 * MAX_SHOWN
