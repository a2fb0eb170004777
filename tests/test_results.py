"""The manual's tables are those of the result files, and each experiment is one that it cites."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from experiments.helpers import manual, plots, records

ROOT = records.ROOT
TOOLS = {"effort.constants", "effort.library_curves", "speed.device"}  # no figure is theirs
CURVE = plots.Curve("IoU", "cows", "voi", [1.0, 2.0], [0.5, 0.6], [0.1, 0.0])
HOW = "bags.x", ["--seeds=2"], "abc1234", "", "Z80", 1, "0.10", [0, 1], 0.1
RECORD = records.Record(*HOW, {"x": [["a"], ["[1]"]]}, {"x": [CURVE]})


@pytest.mark.parametrize("page", manual.pages(), ids=lambda page: page.name)
def test_a_page_agrees_with_the_result_files(page):
    text = page.read_text("utf-8")
    assert manual.filled(text, manual.published()) == text


def test_the_plots_agree_with_the_result_files():
    assert not manual.outdated_plots(manual.published())


def test_a_plot_is_drawn_again_when_its_curves_change(tmp_path, monkeypatch):
    monkeypatch.setattr(manual, "IMAGES", tmp_path)
    monkeypatch.setattr(manual, "published", lambda: [RECORD])
    monkeypatch.setattr(manual, "pages", list)
    manual.fill_pages()
    assert not manual.outdated_plots([RECORD])
    changed = RECORD._replace(plots={"x": [CURVE._replace(mean=[0.5, 0.7])]})
    assert list(manual.outdated_plots([changed])) == [tmp_path / "x.png"]


def test_a_changed_figure_is_put_back():
    text = manual.filled("Before.\n<!-- table x -->\n| 7 |\n<!-- end -->\nAfter.", [RECORD])
    assert "7" not in text and "| a |\n|---|\n| [1] |" in text and text.endswith("\nAfter.")
    assert "`experiments.bags.x --seeds=2` at abc1234: 2 seeds, 1 core of Z80" in text


def test_a_result_file_gives_back_what_it_was_given(tmp_path):
    records.save(RECORD, tmp_path / "x.json")
    assert records.load(tmp_path / "x.json") == RECORD


def test_figures_have_three_digits_or_their_whole_part():
    rows = [{"a": np.float32(0.75), "b": 99.96}, {"a": 12345.6, "c": 7}]
    assert records.table_of(rows) == [["a", "b", "c"], ["0.750", "100", ""], ["12,346", "", "7"]]


def test_make_results_knows_each_script_that_the_manual_names_and_there_is_no_other():
    named = "".join(page.read_text("utf-8") for page in manual.pages())
    named = set(re.findall(r"experiments\.(\w+\.\w+)", named))
    paths = (path for path in ROOT.glob("experiments/*/*.py") if "__main__" in path.read_text())
    assert named == {f"{x.parent.name}.{x.stem}" for x in paths if x.parent.name != "helpers"}
    command = [sys.executable, "-m", "experiments.results", "nothing"]
    refused = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    known = set(re.findall(r"\w+\.\w+", refused.stderr.split("There are")[1]))
    assert refused.returncode and named - known == TOOLS


def test_each_result_file_has_the_setting_that_make_results_would_give_it():
    code = "import json, experiments.results as x; print(json.dumps(x.CITED))"
    cited = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT))
    found = {record.script: record.flags for record in manual.published()}
    assert found == {script: sorted(flags.split()) for script, flags in cited.items()}
