"""How many images a second go from file to mask: by the kernel, by a network, and by a forest?

The forest stands for ilastik's method: scikit-image's filters, and 100 trees on 400 pixels. All
have the same threads and write the same files, and none has a cache of features.
"""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

import miml_jax as miml
from experiments.helpers import common, networks, timing
from experiments.helpers.forests import filter_features
from experiments.helpers.pixel_protocol import parted
from miml_jax.io.files import read_json
from miml_jax.io.images import read_image
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.origins import origins_of
from miml_jax.reports.mask_files import MaskFiles
from miml_jax.reports.pixel_scores import sample_test_pixels
from miml_jax.reports.prediction import predicted_masks, write_predictions
from miml_jax.sources.painting import Painting
from miml_jax.sources.workers import each_image
from miml_jax.store.checkpoint import Run

SETS = flags.DEFINE_list("network_sets", ["cracks", "plants"], "Image sets.")
_FEW, _MANY = 4, 20  # images for the slow methods, and for the quick one

Painter = Callable[[Path, Sequence[str]], Iterable[tuple[str, Painting]]]


def _forest(pool: LabelledFolder) -> Painter:
    pixels = sample_test_pixels(filter_features, pool.only(np.arange(2)), 400)
    forest = RandomForestClassifier(random_state=0).fit(pixels.features, pixels.labels)

    def paint(folder: Path, name: str) -> tuple[str, Painting]:
        found = multiscale_basic_features(read_image(folder / name), sigma_min=1, channel_axis=-1)
        labels = forest.predict(found.reshape(-1, found.shape[-1])).reshape(found.shape[:2])
        return name, Painting(labels.astype(np.int16), np.zeros(len(pool.classes.names)))

    return lambda folder, names: each_image(partial(paint, folder), folder, names)


def images_a_second(run: Run, paint: Painter | None, folder: Path, names: Sequence[str]) -> float:
    """As `miml predict` does it, once it has compiled. By default the `run` paints."""

    def predict(own: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory() as out:
            painted = (paint or partial(predicted_masks, run, compares=True))(folder, own)
            files = MaskFiles(run.classes, run.colours, ())
            write_predictions(run, folder, origins_of(folder, own), painted, Path(out), files)

    if paint is None:
        predict(names[:1])
    return len(names) / timing.timed(partial(predict, names))[0]


def _measure(data: str) -> dict[str, float]:
    pool, test = parted(data)
    taught = networks.student(pair := networks.Pair(data, "1,200 s", quick=True))
    kernel, quick = miml.load_run(networks.teacher(*pair[:2])), miml.load_run(taught)
    found = {"training, minutes": read_json(taught / "comparison.json")["minutes"]}
    few, many = test.names[:_FEW], test.names[:_MANY]
    found["kernel"] = images_a_second(kernel, None, test.folder, few)
    found["quick network"] = images_a_second(quick, None, test.folder, many)
    found["forest"] = images_a_second(kernel, _forest(pool), test.folder, few[:2])
    return found | {
        f"over the {x}": found["quick network"] / found[x] for x in ("kernel", "forest")
    }


def experiment() -> None:
    rows = list[dict[str, Any]]()
    for data in ["scenes"] if common.TINY.value else SETS.value:
        key = {"set": data}
        rows.append({"set": data} | common.cell("speed_network", key, partial(_measure, data)))
    axes = (figure := Figure((6, 2.5), layout="constrained")).subplots()
    names = [(row, method) for row in rows for method in ("kernel", "forest", "quick network")]
    axes.barh([f"{row['set']}: {method}" for row, method in names], [row[x] for row, x in names])
    axes.set(xlabel="images a second")
    common.write_table("speed_network", rows)
    common.write_figure("speed_network", figure)


if __name__ == "__main__":
    common.launch(experiment)
