"""How much longer than the backbone alone does `predict` take, and what do its savings change?

Models are fitted on a few masks. Painting spares the pixels whose surroundings are sure, so its
masks are held against those from judging every pixel.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from PIL import Image

from experiments.helpers import common, timing
from miml_jax.io.images import read_image
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.io.origins import origins_of
from miml_jax.labelling.run import labelling_of
from miml_jax.labelling.sources import Sources, given_answers, recipe_for
from miml_jax.numerics.arrays import in_blocks
from miml_jax.reports.mask_files import MaskFiles
from miml_jax.reports.prediction import predicted_masks, write_predictions
from miml_jax.sources.backbones import open_backbone
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import image_file
from miml_jax.sources.painting import grid_features, likeliest, paint_pixels
from miml_jax.sources.pool import describe_pool
from miml_jax.sources.workers import each_image
from miml_jax.store.checkpoint import Run, save_run
from miml_jax.vision.tiles import default_scale, image_tokens, patch_grid

SETS = flags.DEFINE_list("painted", "msrc,camvid,cracks", "Image sets.")
MEGAPIXELS = flags.DEFINE_integer("megapixels", 100, "Of the image whose memory is measured, or 0.")
_LEARNED, _PAINTED = 16, 6


def fitted(source: LabelledFolder, features: str, cache: Path) -> Run:
    few = source.only(np.linspace(0, len(source.names) - 1, _LEARNED).astype(int))
    pool = describe_pool(few.folder, few.names, recipe_for(few, Sources(features=features)), cache)
    answers = list(given_answers(few, pool, range(len(few.classes.names))))
    return labelling_of(pool, few.classes, answers).as_run()


def _tiles(run: Run, path: Path) -> list[np.ndarray]:
    """Those that the backbone gets."""
    image, tiles = read_image(path), []

    def note(tile: np.ndarray) -> np.ndarray:
        tiles.append(tile)
        return np.ones((1, 1, 1), np.float32)

    image_tokens(note, image, patch_grid(image.shape, default_scale(image.shape)))
    return tiles


def _changed(run: Run, describer: PixelDescriber, path: Path) -> float:
    size = describer.filtered_size(image := image_file(path))
    every = in_blocks(
        run.model.posteriors, grid_features(describer, image, size).reshape(-1, run.num_features)
    )
    painted = paint_pixels(describer, image, run.model, size).labels
    return float(np.mean(painted.ravel() != likeliest(every)))


def measure(run: Run, folder: Path, names: list[str]) -> dict[str, float]:
    """Both sides load the weights, and spread the images over the same threads."""
    tiles = {name: _tiles(run, folder / name) for name in names}

    def backbone_alone() -> None:
        backbone = open_backbone(run.recipe)
        list(each_image(lambda name: [*map(backbone, tiles[name])], folder, names))

    def predict() -> None:
        with tempfile.TemporaryDirectory() as out:
            painted = predicted_masks(run, folder, names)
            files = MaskFiles(run.classes, run.colours, ())
            write_predictions(run, folder, origins_of(folder, names), painted, Path(out), files)

    describer = PixelDescriber(run.recipe)
    changed = np.mean([_changed(run, describer, folder / name) for name in names[:2]])
    turns = [[timing.timed(work)[0] for work in (backbone_alone, predict)] for _ in range(2)]
    alone, whole = np.min(turns, axis=0) / len(names)
    row = {"backbone, s": alone, "predict, s": whole, "ratio": whole / alone}
    return row | {"pixels changed": float(changed)}


def _on_a_large_image(run: Run, photo: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        (images := Path(name, "images")).mkdir()
        side = round(1000 * MEGAPIXELS.value**0.5)
        Image.open(photo).resize((side, side)).save(images / "large.jpg")
        save_run(Path(name, "run"), run)
        given = f"--run={name}/run", f"--images={images}", f"--out={name}/out"
        process = subprocess.Popen([sys.executable, "-m", "miml_jax", "predict", *given])
        seconds, (_, status, usage) = timing.timed(partial(os.wait4, process.pid, 0))
    assert status == 0
    return {"predict, s": seconds, "peak memory, GB": usage.ru_maxrss * 1024 / 1e9}


def experiment() -> None:
    rows = list[dict[str, Any]]()
    for data in ["scenes"] if common.TINY.value else SETS.value:
        images, masks, classes, _ = common.image_files(data)
        source = open_folder(images, masks, None, classes)
        run = fitted(source, "filters" if common.TINY.value else "dinov2", common.output("cache"))
        names = source.names[1 :: len(source.names) // _PAINTED][:_PAINTED]
        found = common.cell("speed_predict", {"set": data}, partial(measure, run, images, names))
        rows.append({"images": data} | found)
    figure = Figure((6, 2), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["images"] for row in rows], [row["ratio"] for row in rows])
    axes.set(xlabel="the time of predict over the backbone's")
    if MEGAPIXELS.value and not common.TINY.value:
        large = partial(_on_a_large_image, run, images / names[0])
        found = common.cell("speed_predict", {"megapixels": MEGAPIXELS.value}, large)
        rows.append({"images": f"{MEGAPIXELS.value} megapixels"} | found)
    common.write_table("speed_predict", rows)
    common.write_figure("speed_predict", figure)


if __name__ == "__main__":
    common.launch(experiment)
