import csv
import json
import socket
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

from miml_jax.errors import InputError
from miml_jax.io.bags_file import save_dataset
from miml_jax.io.dataset import Dataset, Recipe
from miml_jax.mtml import learner, tasks
from miml_jax.store import mtml_schedule
from miml_jax.store.checkpoint import load_run
from tests.toy import blobs, tags_only

BAGS, TRUTH = blobs()
CLASSES = ("=1+1", "<b>x</b>", r"$\it's$")


@pytest.fixture
def fit(tmp_path):
    """The arguments of `miml fit`, into `tmp_path / "run"`."""
    names, pixels = tuple(f"bag {i}" for i in range(24)), np.eye(3, dtype="f")[TRUTH.regions]
    colours = 255 * np.eye(3, dtype=np.uint8)
    dataset = Dataset(names, CLASSES, BAGS, TRUTH, pixels, Recipe("table", "table"), colours)
    save_dataset(tmp_path / "bags", dataset)
    return [
        "fit",
        f"--bags={tmp_path}/bags",
        "--supervision=tags",
        "--learner=mtml",
        f"--out={tmp_path}/run",
    ]


def assert_holds_the_plain_fit(run):
    expected = learner.fit(BAGS, tags_only(TRUTH))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), load_run(run).model, expected)
    assert not (run / mtml_schedule.FOLDER).exists()


def test_a_run_has_its_labels_and_network_and_can_be_evaluated(miml, fit, tmp_path):
    run = tmp_path / "run"
    assert miml(*fit)[0] == 0
    rows = list(csv.DictReader((run / "instances.csv").read_text().splitlines()))
    assert [row["class"].removeprefix("'") for row in rows] == [
        CLASSES[i] for i in TRUTH.regions.flat
    ]
    assert rows[0] == {"image": "bag 0", "region": "0", "class": "'=1+1"}
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in page and "<b>1.000</b>" in page and (run / "network.png").exists()
    for name in ("mtml", "miles"):
        assert miml(*fit, f"--learner={name}")[0] == 0
        scores = json.loads(miml("evaluate", f"--run={run}", fit[1], "--json")[1])
        assert scores["region_auroc"] > 0.99
    assert not (run / "report.html").exists()


def test_an_interrupted_fit_resumes_with_the_classes_that_are_left(
    miml, fit, tmp_path, monkeypatch
):
    solved, real = [], tasks.solver

    def solver(*arguments):
        def work(classes):
            solved.extend(classes)
            if solved == [0, 1, 2]:
                raise KeyboardInterrupt
            return real(*arguments)(classes)

        return work

    monkeypatch.setattr(tasks, "solver", solver)
    monkeypatch.setattr(mtml_schedule, "in_groups", lambda classes: [[label] for label in classes])
    assert miml(*fit)[0] == 130
    next((tmp_path / "run").rglob("classifiers-0.npz")).write_bytes(b"PK\3\4 cut short")
    status, _, errors = miml(*fit)
    assert status == 0 and "classifiers of 1 of 4 classes were saved" in errors
    assert solved == [0, 1, 2, 0, 2, 3]  # the last is "none"
    assert_holds_the_plain_fit(tmp_path / "run")


def test_other_data_or_settings_are_another_fit():
    inputs = [
        (BAGS, learner.Settings()),
        (BAGS, learner.Settings(c=2.0)),
        (blobs(seed=1)[0], learner.Settings()),
    ]
    assert len({mtml_schedule.fingerprint("mtml", *each) for each in inputs * 2}) == 3


@pytest.mark.slow
def test_two_processes_give_the_same_model(fit, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", "miml_jax", *fit, address, "--processes=2"]
    processes = [
        subprocess.Popen([*command, f"--process={i}"], stdout=subprocess.PIPE, text=True)
        for i in range(2)
    ]
    try:
        said = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert ["mtml learned" in text for text in said] == [True, False]
    assert_holds_the_plain_fit(tmp_path / "run")


def test_a_process_that_cannot_see_the_others_folder_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("miml_jax.store.sharing._PATIENCE", 0)
    with pytest.raises(InputError, match="file system that they share"):
        mtml_schedule.saved_schedule(tmp_path, 0, 2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--processes=2", "together"),
        ("--coordinator=127.0.0.1 --processes=2 --process=0", "HOST:PORT"),
        ("--coordinator=127.0.0.1:1 --processes=2 --process=2", "below that"),
        ("--processes=2 --learner=msk", "Only mtml and ovr"),
        ("--cross_validate", "is for msk"),
    ],
)
def test_refusals_name_the_cause(miml, fit, flags, cause):
    status, _, errors = miml(*fit, *flags.split())
    assert status == 2 and cause in errors
