import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from miml_jax.bags import pack, tagged
from miml_jax.cli.main import main
from miml_jax.errors import InputError
from miml_jax.io.bags_file import load_dataset, save_dataset
from miml_jax.io.dataset import Dataset, Recipe
from miml_jax.store.costs import charged_seconds, load_costs, predicted_seconds

BLOCKS = np.tile([2, 3, 4, 6, 8, 12], 8)
NAMES = tuple(f"{index:02}.png" for index in range(len(BLOCKS)))
SECONDS = 8.0 * BLOCKS


def write_table(path, rows, header="image,seconds"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Mosaics that take longer the more tiles they have, their bags, and a fitted cost model."""
    folder, random = tmp_path_factory.mktemp("cost"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for name, count in zip(NAMES, BLOCKS, strict=True):
        tiles = random.integers(0, 256, (count, count, 3), np.uint8)
        Image.fromarray(tiles).resize((72, 72), 0).save(folder / "images" / name)
    labels = random.integers(0, 3, (len(NAMES), 4))
    bags = pack(list(np.eye(3)[labels] + random.normal(0, 0.5, (*labels.shape, 3))))
    truth = tagged(bags, labels, 3)._replace(regions=labels.astype(np.int32))
    pixels, colours = np.eye(3, dtype=np.float32)[labels], np.eye(3, dtype=np.uint8)
    recipe, images = Recipe("textons", "auto"), str(folder / "images")
    dataset = Dataset(NAMES, ("a", "b", "c"), bags, truth, pixels, recipe, colours, images)
    save_dataset(folder / "pool.bags", dataset)
    (folder / "test.txt").write_text("\n".join(NAMES[-4:]))
    write_table(folder / "seconds.csv", zip(NAMES, SECONDS, strict=True))
    assert main(cost(folder, folder / "seconds.csv", f"--out={folder}/model")) == 0
    return folder


def cost(folder, table, *more):
    options = f"--images={folder}/images", f"--seconds={table}", "--features=paper", "--folds=4"
    return ["cost", *options, *more]


def test_it_beats_the_constant_whoever_annotates_and_whatever_breaks_they_take(miml, folder):
    rows = [
        (name, pace * seconds, who)
        for who, pace in (("quick", 0.5), ("slow", 2))
        for name, seconds in zip(NAMES, SECONDS, strict=True)
    ]
    rows += [(NAMES[0], seconds, "quick") for seconds in ("", 0, 3600)]
    table = write_table(folder / "team.csv", rows, "image,seconds,annotator")
    status, out, errors = miml(*cost(folder, table, "--json"))
    report = json.loads(out)
    assert status == 0 and "1 break, and 2 empty or zero" in errors
    assert report["relative_error"] < report["constant_relative_error"] / 2
    assert sum(report["kernel_weights"].values()) == pytest.approx(1)
    assert report["annotators"]["slow"]["pace"] == pytest.approx(2, rel=0.02)
    assert report["annotators"]["quick"]["easy_or_hard_accuracy"] > 0.75


@pytest.mark.slow
def test_a_run_on_images_asks_for_the_masks_that_the_stored_model_finds_cheap(
    miml, folder, tmp_path
):
    for name in NAMES[:12]:
        for part in ("images", "masks"):
            (tmp_path / part).mkdir(exist_ok=True)
        image = Image.open(shutil.copy(folder / "images" / name, tmp_path / "images"))
        Image.fromarray(np.uint8(np.asarray(image)[..., 0] > 127)).save(tmp_path / "masks" / name)
    given = [f"--{part}={tmp_path / part}" for part in ("images", "masks", "out")]
    options = "--classes=a,b", "--features=filters", "--kinds=segmentation", "--budget=20"
    status, _, errors = miml("simulate", *given, *options, f"--cost_model={folder}/model")
    assert status == 0, errors
    with (tmp_path / "out/questions.csv").open(encoding="utf-8") as file:
        assert BLOCKS[NAMES.index(next(csv.DictReader(file))["image"])] == 2


def test_the_stored_model_prices_a_pool(folder):
    seconds = predicted_seconds(folder / "model", load_dataset(folder / "pool.bags"))
    np.testing.assert_allclose(seconds.segmentation, SECONDS, rtol=0.2)
    np.testing.assert_allclose(seconds.region.sum(axis=1), seconds.segmentation, rtol=1e-5)
    assert Image.open(folder / "model/cost.png").width > 1000
    assert len((folder / "model/cost.csv").read_text().splitlines()) == 1 + len(NAMES)


def test_an_image_without_a_time_is_charged_the_median(folder, caplog):
    table = write_table(folder / "some.csv", [(NAMES[0], 10), (NAMES[1], 20), (NAMES[2], 90)])
    seconds = charged_seconds(table, load_dataset(folder / "pool.bags"))
    assert seconds.segmentation[:4].tolist() == [10, 20, 90, 20]
    assert "no time for 45 images" in caplog.text


def test_too_few_rows_name_the_last_line(miml, folder):
    table = write_table(folder / "few.csv", [(name, 5) for name in NAMES[:4]])
    status, _, errors = miml(*cost(folder, table))
    assert status == 2 and "few.csv, line 5" in errors and "at least 10" in errors


def test_a_newer_model_is_refused(folder, tmp_path):
    header = json.loads((folder / "model/cost.json").read_text())
    (tmp_path / "cost.json").write_text(json.dumps(header | {"version": 2}))
    with pytest.raises(InputError, match="Upgrade miml-jax"):
        load_costs(tmp_path)


@pytest.fixture
def simulate(miml, folder, tmp_path):
    def run(*flags):
        options = f"--bags={folder}/pool.bags", f"--test={folder}/test.txt", f"--out={tmp_path}/run"
        status, _, errors = miml("simulate", *options, "--budget=150", *flags)
        if status:
            return errors
        return list(csv.DictReader((tmp_path / "run/questions.csv").read_text().splitlines()))

    return run


@pytest.mark.slow
def test_simulate_chooses_by_the_model_and_pays_by_the_table(simulate, folder):
    flags = "--kinds=segmentation", f"--seconds={folder}/seconds.csv"
    flat, predicted = simulate(*flags), simulate(*flags, f"--cost_model={folder}/model")
    assert len(predicted) > len(flat) > 0
    for row in flat + predicted:
        assert float(row["seconds"]) == SECONDS[NAMES.index(row["image"])]


@pytest.mark.slow
def test_someone_who_segments_quickly_gets_more_segmentations(simulate, folder):
    rows = [(name, 4, "segmentation") for name in NAMES] + [(name, 10, "region") for name in NAMES]
    table = write_table(folder / "quick.csv", rows, "image,seconds,kind")
    flags = "--kinds=region,segmentation", "--prices=3,10,20", f"--seconds={table}"

    def segmentations(*more):
        return sum(row["kind"] == "segmentation" for row in simulate(*flags, *more))

    assert segmentations("--learn_costs") > segmentations()


def test_simulate_names_what_is_missing(simulate, folder, tmp_path):
    assert "holds no cost model" in simulate(f"--cost_model={tmp_path}")
    assert "Pass --seconds" in simulate("--learn_costs")
    assert "--images" in simulate(f"--cost_model={folder}/model", f"--images={tmp_path}/gone")
