"""The explorer and progress: the widgets' logic, and then JupyterLab in a real browser."""

import re
import runpy

import pytest
from browser import NOTEBOOK, needs_chromium, open_lab
from helpers import CASES, case_that, made_up, write_case
from matplotlib.colors import to_hex
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import xnb
from xnb.api.checkup import Checkup
from xnb.views.explorer.widget import Explorer
from xnb.views.heatmap import Colours
from xnb.views.layout import lay_out
from xnb.views.progress import bars_sent_to

ON = {"target": "interpreter"}


def logging_sweep():
    axes = {"BLOCK": [1, 2, 4], "num_warps": [1, 2], "MODE": ["a", "<b>"], "n": [8]}

    def outcome(BLOCK, MODE, **_):
        return {"status": "crash" if BLOCK == 4 else "pass", "log": f"{MODE} of {BLOCK}"}

    return made_up(axes, outcome)


def open_page(explorer):
    return explorer.tabs.children[explorer.tabs.selected_index].children[0].value


def test_the_details_follow_the_slice_and_name_their_configuration():
    explorer = Explorer(logging_sweep())
    explorer.select({"BLOCK": 2, "num_warps": 2, "MODE": "a"})
    explorer.tabs.selected_index = explorer.tabs.titles.index("Log")
    assert "a of 2" in open_page(explorer)
    explorer.slices["MODE"].value = "<b>"
    assert "&lt;b&gt; of 2" in open_page(explorer)
    assert re.search("BLOCK=2, num_warps=2, MODE=.*&lt;b&gt;", explorer.title.value)


def test_the_same_axis_twice_swaps_them():
    explorer = Explorer(logging_sweep())

    def shape():
        return explorer.x.value, explorer.y.label, explorer.grid.markup.count("<button")

    explorer.x.value = "num_warps"
    assert shape() == ("num_warps", "BLOCK", 6)
    explorer.y.value = "num_warps"
    assert shape() == ("BLOCK", "num_warps", 6)
    explorer.y.label = "none"
    assert shape() == ("BLOCK", "none", 3)
    explorer.y.value = "BLOCK"
    assert shape() == ("num_warps", "BLOCK", 6)
    lone = Explorer(made_up({"n": [1, 2]}, lambda n: "pass"))
    lone.y.value = "n"
    assert (lone.x.value, lone.y.label) == ("n", "none")


def test_the_grid_has_the_heat_maps_colours_and_boundary():
    sweep = xnb.recorded("intel-bmg-register-spill")
    layout = lay_out(sweep.run)
    colours = Colours(layout)
    markup = Explorer(sweep).grid.markup
    drawn = re.findall(r"<td [^>]*background:(#\w+)", markup)
    assert drawn == [to_hex(colours.of(record)) for record in layout.records]
    assert "xnb-bar" in markup
    assert Explorer(logging_sweep()).grid.markup.count("xnb-edge-right") == 2


def test_a_wide_grid_goes_on_below():
    markup = Explorer(made_up({"n": list(range(100_000, 100_030))}, lambda n: "pass")).grid.markup
    assert [row.count("<button") for row in markup.split("<tr>") if "<button" in row] == [10] * 3


def test_diagnosing_a_checkup_shows_its_progress(tmp_path):
    sweep = xnb.sweep(case_that(tmp_path, "n += 1"), {"n": [1]}, **ON)
    bars = []
    with bars_sent_to(bars.append):
        Checkup([sweep]).diagnose()
    words = [bar.partition("</progress> ")[2] for bar in bars]
    assert words[:2] == [
        "Diagnosing: 0 of 1 sweeps",
        "Diagnosing case: 0 of 1 configurations",
    ]
    assert words[-1] == "Diagnosing: 1 of 1 sweeps"


def test_isolating_shows_its_progress_and_then_its_result(tmp_path):
    explorer = Explorer(xnb.sweep(case_that(tmp_path, "n += 1"), {"n": [1]}, **ON))
    notices = []
    explorer.notice.observe(lambda change: notices.append(change.new), "value")
    explorer.isolate.click()
    assert any("Shrinking case" in notice for notice in notices) and "is below" in notices[-1]
    assert "The result is wrong for" in explorer.isolated.value
    explorer.workaround.click()
    assert "xnb has no patch." in explorer.isolated.value


def test_every_tab_of_every_recorded_sweep_opens():
    for name in set(xnb.recorded()) - {"cuda-checkup"}:
        explorer = Explorer(xnb.recorded(name))
        for title in ("Line", "Log", "IR", "IR diff", "Result"):  # the values are a slow picture
            explorer.tabs.selected_index = explorer.tabs.titles.index(title)
            assert open_page(explorer)


@pytest.mark.parametrize("folder", ["", "  "])
def test_an_export_needs_a_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explorer = Explorer(logging_sweep())
    explorer.folder.value = folder
    explorer.export.click()
    assert "name of a folder" in explorer.notice.value
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("loaded", [False, True])
def test_an_explorer_of_an_edited_file_is_out_of_date(loaded, tmp_path, capsys):
    case, out = case_that(tmp_path, "n += 1"), tmp_path / "out.jsonl"
    sweep = xnb.sweep(case, out=out, **ON)
    explorer = Explorer(xnb.load(out) if loaded else sweep)
    explorer.rerun.click()
    assert "again: wrong" in explorer.notice.value
    case_that(tmp_path, "pass")
    for button in (explorer.rerun, explorer.diagnose, explorer.isolate, explorer.workaround):
        explorer.notice.value = ""
        button.click()
        assert "out of date" in explorer.notice.value
    assert sweep.rerun().status == "wrong"
    assert "its old source" in capsys.readouterr().err


def test_an_explorer_of_cells_that_were_swept_anew_is_out_of_date(tmp_path):
    def swept(mistake):
        source = f"""
        import torch
        def make_inputs(n, device): return n
        def launch(n): return torch.tensor(n + {mistake})
        def reference(n): return torch.tensor(n)
        """
        cells = runpy.run_path(str(write_case(tmp_path, source, f"cells{mistake}.py")))
        case = xnb.Case(cells["make_inputs"], cells["launch"], cells["reference"], sizes=[1])
        return Explorer(xnb.sweep(case, **ON))

    old, new = swept(1), swept(0)
    old.rerun.click()
    new.rerun.click()
    assert "out of date" in old.notice.value
    assert "again: passes" in new.notice.value


# While the file `hold` exists, the largest BLOCK waits. So the test sees a call under way.
HOLD = """
    while config["BLOCK"] == 512 and __import__("os").access("hold", 0):
        __import__("time").sleep(0.1)
    n = src.shape[1]"""
CELLS = [
    """import xnb, xnb.views.progress
xnb.views.progress._REDRAW_S = 0
axes = {"BLOCK": [128, 256, 512], "num_warps": [4, 8], "GRAND_TOTAL": [True]}
sweep = xnb.sweep("case.py", axes, target="intel-cpu", jobs=1, out="results.jsonl")""",
    "sweep.explore()",
    'xnb.recorded("intel-bmg-register-spill").explore()',
    'xnb.notes.say("a harmless note")',
]
CUT_OFF = """grid => [...grid.querySelectorAll("button, small")]
    .filter(it => it.scrollWidth > it.clientWidth || it.scrollHeight > it.clientHeight + 1).length"""


@pytest.mark.long
@needs_chromium
def test_in_jupyterlab(tmp_path):
    """One story, since a server and a browser are slow to start."""
    text = (CASES / "running_total_miscompile.py").read_text()
    write_case(tmp_path, text.replace("\n    n = src.shape[1]", HOLD))
    with open_lab(tmp_path, CELLS, height=1900) as lab:
        interrupt_and_resume(lab)
        click_through(lab)
        act(lab)
        save_and_reopen(lab)


def interrupt_and_resume(lab):
    hold, output = lab.folder / "hold", lab.output(0)
    hold.touch()
    lab.run_all()
    expect(output).to_contain_text("4 of 6 configurations, 1 failing")
    expect(output.locator("img")).to_be_visible()
    under_way = output.locator("img").get_attribute("src")
    lab.interrupt()
    expect(output).to_contain_text("Interrupted. The results so far (4 of 6")
    assert len(output.inner_text().strip().splitlines()) == 1
    assert output.locator("img").get_attribute("src") != under_way
    lab.wait_until_idle()
    assert lab.output(1).inner_text() == ""  # "Run all" stopped
    lab.screenshot("interrupted")

    lab.run_all()
    expect(output).to_contain_text("(resumed): 4 of 6 configurations, 1 failing")
    hold.unlink()
    expect(output).to_contain_text("an earlier call had measured 4 of 6")


def click_through(lab):
    output, spills = lab.output(1), lab.output(2)
    expect(spills.locator(".xnb-map button")).to_have_count(32)
    assert spills.locator(".xnb-map").evaluate(CUT_OFF) == 0
    expect(spills.locator("img")).to_be_hidden()

    output.get_by_title("BLOCK=128, num_warps=4: pass").click()
    expect(output).to_contain_text("BLOCK=128, num_warps=4, GRAND_TOTAL=True, n=4096: passes")
    for key in ("Enter", "ArrowRight", "ArrowRight", "ArrowDown"):
        lab.page.keyboard.press(key)
    expect(output).to_contain_text("BLOCK=512, num_warps=8, GRAND_TOTAL=True, n=4096: wrong")
    expect(output.get_by_title("BLOCK=512, num_warps=8")).to_be_focused()
    output.get_by_role("tab", name="IR diff").click()
    expect(output).to_contain_text("+++ totals_so_far.ttgir")
    lab.screenshot("ir-diff", output)
    output.get_by_role("tab", name="Values").click()
    expect(output.locator("img.widget-image")).to_be_visible()


def act(lab):
    hold, output = lab.folder / "hold", lab.output(1)

    def press(name):
        output.get_by_role("button", name=name).click()

    hold.touch()
    press("Diagnose")
    expect(output).to_contain_text(re.compile(r"Diagnosing case: \d of 2 configurations"))
    lab.interrupt()
    expect(output).to_contain_text("Interrupted.")
    hold.unlink()
    press("Rerun")
    expect(output).to_contain_text("again: wrong")
    press("Diagnose")
    expect(output).to_contain_text("The diagnosis is in the findings")
    press("Export")
    expect(output).to_contain_text("gh issue comment")
    assert (lab.folder / "issue" / "comment.md").exists()
    lab.screenshot("light")
    lab.use_dark_theme()
    lab.screenshot("dark")


def save_and_reopen(lab):
    output = lab.output(1)
    saved = lab.save()
    assert [output.name for output in saved.cells[3].outputs] == ["stdout"]  # stderr is red
    assert "widgets" not in saved.metadata  # what makes GitHub refuse a notebook
    assert "widget-view" not in (lab.folder / NOTEBOOK).read_text()
    _, picture = saved.cells[1].outputs
    diagnosed = xnb.load(lab.folder / "results.jsonl")
    assert diagnosed.findings()[0].blame == "compiler"
    assert picture.data["text/plain"] == str(diagnosed)
    page, _ = HTMLExporter().from_notebook_node(saved)
    assert picture.data["image/png"].strip() in page and "3 of 6 configurations fail" in page

    lab.page.reload()  # the kernel lives, and so does the explorer
    expect(output.get_by_role("button", name="Rerun")).to_be_visible()
    lab.restart()
    expect(output.locator(".xnb-explorer")).to_have_count(0)
    lab.restart_and_reload()
    expect(output.locator("img")).to_be_visible()
    expect(output.get_by_text("3 of 6 configurations fail")).to_be_visible()
    assert "widget" not in output.inner_text()
    lab.screenshot("reopened")
