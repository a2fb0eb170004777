"""The manual's examples run, its links lead somewhere, and the public names exist."""

import doctest
import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pytest

import miml_jax
from miml_jax.cli.strategies import own_strategy
from miml_jax.labelling.sources import Sources
from miml_jax.sources.grains import write_grains
from miml_jax.sources.scenes import write_scenes
from miml_jax.web.server import serve
from tests.sessions import read_png
from tests.toy import accuracy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def names_after(page):
    names = {}
    exec("\n".join(examples(page)), names)
    return names


def commands(page, program="miml"):
    lines = re.findall(f"^{program} (.*)", (ROOT / page).read_text("utf-8"), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def assert_named_files_exist(page, start):
    named = re.findall(rf"`({start}[\w-]*/[\w./]+)`", (ROOT / page).read_text("utf-8"))
    assert named and all(Path(one).exists() for one in named)


def now_and_as_released(name):
    """A page that has changed since a release runs as it was then, too."""
    pages = [f"docs/{name}.md", f"tests/stored/2/{name}.md"]
    released = [one for one in pages[1:] if not set(examples(one)) <= set(examples(pages[0]))]
    return pytest.mark.parametrize("page", [pages[0], *released])


@pytest.mark.parametrize(
    "page", ["docs/library.md", "tests/stored/1/library.md", "tests/stored/2/library.md"]
)
def test_the_library_page_runs_and_so_do_the_released_ones(page):
    names = names_after(page)
    assert len(examples(page)[0].splitlines()) < 20 and names["slope"].any()
    assert (names["regions"] == np.array(names["classes"])).mean() > 0.9


@pytest.mark.slow
def test_the_readmes_ten_lines_learn():
    names = names_after("README.md")
    assert np.mean(names["found"] == names["classes"]) > 0.8


@pytest.mark.slow
def test_the_first_guide_runs_as_written(tmp_path, monkeypatch, miml):
    """The page's answers are given by masks."""
    write_scenes(tmp_path, count=8)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(Path("images").rename("photos"), "more-photos")
    first, *others = commands("docs/first-folder.md")
    given = "--masks=masks", "--features=filters", "--budget=10", "--out=tasks.json"
    for arguments in (["ask", *first[1:], *given], *others):
        status, _, err = miml(*arguments)
        assert not status, err
    assert_named_files_exist("docs/first-folder.md", "farm-")


@pytest.mark.slow
def test_the_guide_to_objects_runs_as_written(tmp_path, monkeypatch, miml):
    """The page's answers are given by label images."""
    write_grains(tmp_path)
    monkeypatch.chdir(tmp_path)
    for original, copies in {
        "images": ("nuclei", "new"),
        "objects": ("labels", "new-labels"),
    }.items():
        for copy in copies:
            shutil.copytree(original, copy)
    first, *others = commands("docs/objects.md")
    offline = {
        "ask": ["--objects=labels", "--features=filters", "--budget=10", "--out=tasks.json"],
        "fit": ["--features=filters"],
        "simulate": ["--features=filters", "--nosuggest", "--budget=60"],
    }
    for arguments in (["ask", *first[1:]], *others):
        status, _, err = miml(*arguments, *offline.get(arguments[0], []))
        assert not status, err
    assert_named_files_exist("docs/objects.md", "sizes")


@pytest.mark.slow
def test_the_guide_to_a_network_runs_as_written(tmp_path, monkeypatch, miml):
    """The run that was labelled is one that is fitted to masks."""
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra `onnx`")
    write_scenes(tmp_path, count=4)
    monkeypatch.chdir(tmp_path)
    shutil.copytree("images", "survey")
    steps = commands("docs/network.md")
    [fitting] = [one for one in steps if one[0] == "fit"]
    briefly = {"fit": ["--features=filters"], "train": ["--steps=5"]}
    for arguments in ([*fitting, "--out=farm"], *steps):
        status, _, err = miml(*arguments, *briefly.get(arguments[0], []))
        assert not status, err
    [example] = re.findall(r"```py\n(.*?)```", (ROOT / "docs/network.md").read_text("utf-8"), re.S)
    image = read_png(Path("survey/scene_000.png"))
    exec(example, names := {"onnxruntime": onnxruntime, "json": json, "image": image})
    assert np.mean(names["mask"] == read_png(Path("survey-masks/scene_000.png"))) > 0.99


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    write_scenes(tmp_path, count=16, seed=0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(miml_jax, "prepare", partial(miml_jax.prepare, features="textons"))


@pytest.mark.slow
@now_and_as_released("runs")
def test_the_page_on_runs_draws_its_curves(page, scenes, tmp_path):
    names = names_after(page)
    assert (tmp_path / "curves.png").exists() and names["mean"][-1] > names["mean"][0] + 0.1
    assert names["shares"][:2].tolist() == [1, 0] and "index of a class" in names["reason"]
    assert all(np.isfinite(slope).all() and np.any(slope) for slope in names["slopes"])


@pytest.mark.slow
def test_the_network_of_its_page_learns():
    names = names_after("docs/network.md")
    assert np.mean(names["logits"].argmax(axis=-1) == names["labels"][..., 0]) > 0.9


@now_and_as_released("measuring")
def test_the_page_on_checks_estimates_a_share(page):
    names = names_after(page)
    assert names["low"][1] < names["truth"].mean() < names["high"][1] < 0.1


@now_and_as_released("extending")
def test_the_extensions_work(page):
    names = names_after(page)
    bags, truth = names["bags"], names["truth"]
    asked = names["by_bald" if "stored" in page else "doubted"]
    assert (asked.annotations.regions >= 0).sum() == 12
    boxed = names["by_boxes"].annotations.regions
    assert (boxed >= 0).sum() >= 2 * names["boxes"] > 0 and (boxed == truth.regions)[
        boxed >= 0
    ].all()
    assert 7 in names["sized"].seconds and names["batch"]
    for model in (asked.model(), names["by_boxes"].model(), names["model"]):
        assert accuracy(model, bags, truth) > 0.85


@now_and_as_released("costs")
def test_the_cost_model_of_the_page_on_costs_learns(page):
    names = names_after(page)
    np.testing.assert_allclose(names["seconds"].segmentation, names["timed"], rtol=0.15)


@pytest.mark.slow
@now_and_as_released("bags")
def test_the_classifier_of_the_page_on_bags_finds_the_positive_instances(page):
    names = names_after(page)
    assert names["accuracy"] > 0.9 and all(own[:2].all() for own in names["instances"][1::2])


@pytest.mark.slow
def test_the_first_example_of_runs_takes_pixels_with_one_more_argument(scenes):
    argument = '"classes.csv", instances="pixels")'
    example = examples("docs/runs.md")[0].replace('"classes.csv")', argument)
    exec(example.replace("300", "60"), names := {})
    assert isinstance(names["empty"].bags, miml_jax.PixelBags)
    assert names["mean"][-1] > names["mean"][0] + 0.03 and names["error"][-1] > 0


@pytest.mark.slow
def test_the_guide_to_a_strategy_runs_as_written(scenes, miml):
    Path("bald.py").write_text(examples("docs/strategy.md")[0])
    for arguments in commands("docs/strategy.md")[:2]:
        status, _, err = miml(*arguments)
        assert status == 0, err
    assert Path("by-bald/questions.csv").read_text("utf-8").count(",point,") == 100
    assert_named_files_exist("docs/strategy.md", "by-")
    assert names_after("docs/strategy.md")["curve"]["mean_iou"][-1] > 0.6

    sources = Sources("images", "classes.csv", features="filters")
    with serve(Path("labelled"), sources, port=0, strategy=own_strategy("bald:bald")) as address:
        asked = json.dumps({"person": "ann", "kinds": ["tag", "point", "example"]}).encode()
        request = Request(f"{address}api/question", asked, {"Content-Type": "application/json"})
        assert json.load(urlopen(request))["question"]["kind"] == "point"


@pytest.mark.slow
def test_the_guide_to_a_cost_model_runs_as_written(tmp_path, monkeypatch, miml):
    """The seconds follow the masks' outlines, and a batch of questions stands in for the page."""
    write_scenes(tmp_path, count=40)
    monkeypatch.chdir(tmp_path)
    edges = {x.name: np.count_nonzero(np.diff(read_png(x))) for x in Path("masks").iterdir()}
    rows = (f"{name},{5 + count / 40},first" for name, count in edges.items())
    Path("seconds.csv").write_text("\n".join(["image,seconds,annotator", *rows]))
    fitting, (_, *using) = commands("docs/cost-model.md")
    errors = json.loads(miml(*fitting, "--json")[1])
    assert errors["relative_error"] < errors["constant_relative_error"]
    assert_named_files_exist("docs/cost-model.md", "cost")
    assert miml("ask", *using, "--budget=10", "--out=tasks.json")[0] == 0


@pytest.mark.slow
def test_the_guide_to_a_papers_table_runs_at_its_tiny_setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, *commands("docs/repeat.md", "python")[0]], check=True)
    assert_named_files_exist("docs/repeat.md", "results")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_docstring_examples():
    sources = [path for path in ROOT.glob("miml_jax/**/*.py") if ">>>" in path.read_text("utf-8")]
    for path in sources:
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        assert doctest.testmod(module).failed == 0
    assert sources


def test_every_public_name_exists_and_is_documented():
    page = (ROOT / "docs/library.md").read_text("utf-8")
    for name in miml_jax.__all__:
        assert getattr(miml_jax, name) is not None and f"`{name}" in page


def test_importing_has_no_side_effects():
    program = """
import jax, miml_jax
from absl import flags, logging  # optax imports the latter, which has flags of its own
before = dict(jax.config.values), set(flags.FLAGS)
for name in miml_jax.__all__: getattr(miml_jax, name)
assert before[0].items() <= jax.config.values.items() and before[1] == set(flags.FLAGS)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
