"""Spills in the grids and in their own picture, and the heat map's title, legend and scale."""

import pytest
from helpers import made_up, write_results
from matplotlib.text import Text

import xnb
from xnb.cli import main
from xnb.store.join import join
from xnb.views.heatmap import framed
from xnb.views.layout import lay_out
from xnb.views.spills import draw_spills, has_spills

LIMIT = 262_144


def texts(picture):
    picture.png()
    return [text.get_text() for text in picture.findobj(Text) if text.get_visible()]


def marks(picture, marker):
    lines = picture.axes[0].lines
    return sorted(tuple(line.get_xydata()[0]) for line in lines if line.get_marker() == marker)


def on_intel(spill, status="built", **more):
    headroom = LIMIT - spill - more.get("private_bytes", 0)
    metrics = {"spill_bytes": spill, "scratch_headroom_bytes": headroom} | more
    if headroom < 0:
        return {"status": "out_of_resources", "cause": "scratch_overflow", "metrics": metrics}
    return {"status": status, "metrics": metrics}


def test_any_sweep_shows_its_spills_beside_the_status(tmp_path):
    spills = {1: on_intel(0), 2: on_intel(150_000), 4: on_intel(64, "wrong"), 8: on_intel(262_200)}
    sweep = made_up({"BLOCK": list(spills), "n": [4096]}, lambda BLOCK, n: spills[BLOCK])
    sweep.export(tmp_path, run_repro=False)
    comment = (tmp_path / "comment.md").read_text(encoding="utf-8")
    assert "| ○ | ○ 150,000 (57%) | ✗ 64 (<1%) | R 262,200 (>100%) |" in comment
    assert "○ 150,000 (57%)" in str(sweep)
    assert "scratch limit (262,144 bytes). All with `n=4096`." in comment
    assert {"○", "○\n150,000\n57%", "✗\n64\n<1%"} <= set(texts(sweep.plot()))


def test_nothing_is_said_where_nothing_spills():
    sweep = made_up({"BLOCK": [1, 2]}, lambda BLOCK: on_intel(0))
    assert "spill" not in str(sweep) + " ".join(texts(sweep.plot()))
    assert not has_spills(sweep.run)
    with pytest.raises(xnb.XnbError, match="measured no spills"):
        draw_spills(made_up({"BLOCK": [1, 2]}, lambda BLOCK: "pass").run)


@pytest.mark.parametrize(
    ("metrics", "text", "note"),
    [
        ({"spill_bytes": 900, "rebuilt_spill_bytes": 0}, "900", "from the first build."),
        ({"rebuilt_spill_bytes": 700}, "700", "from the second build."),
        ({"spill_bytes": 5, "rebuilt_spill_bytes": 5, "n_spills": 5}, "5", "the second build."),
        ({"spill_bytes": 64, "rebuilt_spill_bytes": 0, "spill_estimated": 1}, "64", "estimates"),
    ],
)
def test_a_figure_says_where_it_is_from(metrics, text, note):
    sweep = made_up({"BLOCK": [1]}, lambda BLOCK: {"status": "pass", "metrics": metrics})
    layout = lay_out(sweep.run)
    assert layout.text_of(layout.records[0]) == ("✓↻", text)
    assert note in layout.notes()[0]


def test_the_spill_picture_has_the_ratio_the_limit_and_both_builds():
    run = xnb.recorded("intel-bmg-register-spill").run
    assert has_spills(run)
    words = texts(picture := draw_spills(run))
    assert {"TILE / num_warps", "scratch limit: 262,144 bytes", "num_warps=8"} <= set(words)
    assert marks(picture, "X") == [(8192, 297_536)] * 2 + [(16384, 608_832), (32768, 392_960)]
    assert (4096, 141_888) in marks(picture, "o") and (4096, 127_680) in marks(picture, "v")


def test_the_spill_picture_with_two_tiles_private_memory_and_a_gap():
    def outcome(BLOCK_M, BLOCK_N, num_warps):
        return "timeout" if BLOCK_M * BLOCK_N == 32 else on_intel(BLOCK_M, private_bytes=100)

    run = made_up({"BLOCK_M": [2, 4], "BLOCK_N": [2, 8], "num_warps": [2]}, outcome).run
    words = " ".join(texts(picture := draw_spills(run)))
    assert marks(picture, "o") == [(2, 102), (4, 104), (8, 102)]
    assert "BLOCK_M * BLOCK_N / num_warps" in words and "spills and private memory" in words
    assert "lack of a number: 1 of 4" in words


def test_the_limit_is_only_intels():
    nvidia = xnb.recorded("cuda-register-spill")
    assert "%" not in str(nvidia) and "scratch limit:" not in str(texts(draw_spills(nvidia.run)))
    both = join([nvidia.run, xnb.recorded("intel-bmg-register-spill").run])
    assert "The limit is that of intel-bmg." in " ".join(texts(draw_spills(both))).replace(
        "\n", " "
    )


def test_there_is_no_colour_bar_where_good_cells_are_alike():
    def outcome(BLOCK):
        wrong = 98_304 if BLOCK > 2 else 0
        return {"status": "wrong" if wrong else "pass", "metrics": {"wrong": wrong, "ms": BLOCK}}

    sweep = made_up({"BLOCK": [1, 2, 4]}, outcome)
    assert len(sweep.plot("wrong").axes) == len(sweep.plot().axes) == len(sweep.plot("ms").axes) - 1


def test_a_title_keeps_its_rule_whole_and_stays_inside():
    run = made_up({"BLOCK": [1]}, lambda BLOCK: "pass").run
    rule = "BLOCK_M * BLOCK_N / num_warps > 4096"
    for code in (rule, f"{rule} and {rule} or {rule}", "W" * 200):
        picture = framed(run, f"a_long_name_of_a_kernel: 15 of 30 fail, where `{code}`.", 1)
        assert sum(text.count(rule) for text in texts(picture)) == code.count(rule)
        assert picture.get_tightbbox().x1 <= picture.get_figwidth()


def test_export_takes_a_metric(tmp_path, capsys):
    sweep = made_up({"BLOCK": [1, 2]}, lambda BLOCK: {"status": "pass", "metrics": {"ms": BLOCK}})
    words = [
        "export",
        str(write_results(sweep, tmp_path / "r.jsonl")),
        "--out",
        str(tmp_path / "o"),
    ]
    assert main([*words, "--metric", "ms"]) == 0
    assert "Heat map of ms" in (tmp_path / "o" / "comment.md").read_text(encoding="utf-8")
    assert main([*words, "--metric", "nope"]) == 2 and "nope" in capsys.readouterr().err


def test_a_section_with_one_form_is_drawn_over_the_launch_option():
    axes = {"TILE": [1, 2, 4], "buffer_size_limit": [512, 2048], "form": ["a", "b", "c"]}
    run = made_up(axes, lambda TILE, form, **_: "pass" if TILE < 4 or form == "a" else None).run
    run.header["probe"] = {"family": True}
    run.plans = [axes | {"form": ["a"]}, axes | {"form": ["b", "c"], "TILE": [1, 2]}]
    assert [each.y for each in lay_out(run).sections] == ["buffer_size_limit", "what is tested"]
