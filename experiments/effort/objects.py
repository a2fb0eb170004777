"""How well are single objects found after 900 simulated seconds, by the object protocol?

Beside `voi` with and without suggested outlines stands Otsu's threshold with a watershed.
"""

from functools import partial
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from scipy import ndimage
from skimage import color, feature, filters, segmentation

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from miml_jax.active import voi
from miml_jax.io.images import RGBImage, read_image
from miml_jax.io.labelled import LabelledFolder
from miml_jax.labelling.check.census import census_of, simulated_windows, true_marks
from miml_jax.labelling.check.subject import Subject
from miml_jax.labelling.run import Labelling, labelling_of
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.reports.object_scores import object_scores, tally
from miml_jax.sources.image_files import image_file
from miml_jax.sources.objects import paint_objects
from miml_jax.sources.suggestions import Suggester
from miml_jax.sources.truth import read_truth
from miml_jax.vision.overlays import with_outlines
from miml_jax.vision.relief import Numbers

SETS = flags.DEFINE_list("object_sets", ["nuclei", "pebbles"], "Image sets with numbered objects.")
TUNING = flags.DEFINE_bool("tuning", False, "Score a third of the pool, and no test image.")
_CHECKS = 200


def set_names() -> list[str]:
    return ["grains"] if common.TINY.value else SETS.value


def truths(source: LabelledFolder) -> dict[str, Any]:
    sizes = {name: image_file(source.folder / name).size for name in source.names}
    return {name: source.read_objects(name, size) for name, size in sizes.items()}


def otsu(image: RGBImage, smoothing: float, distance: int, least: int) -> Numbers:
    """As in scikit-image's gallery: a watershed of the distance to what is darker."""
    grey = filters.gaussian(color.rgb2gray(image), smoothing)
    depth = ndimage.distance_transform_edt(inside := grey > filters.threshold_otsu(grey))
    markers = np.zeros(grey.shape, int)
    peaks = feature.peak_local_max(depth, distance, exclude_border=False)
    markers[*peaks.T] = 1 + np.arange(len(peaks))
    numbers = segmentation.watershed(-depth, markers, mask=inside)
    return numbers * (np.bincount(numbers.ravel()) >= least)[numbers]


def by_otsu(data: str) -> dict[str, float]:
    """It is given every mask of the pool, to choose its three settings by."""

    def scores(source: LabelledFolder, setting: tuple) -> dict[str, float]:
        found = (
            (true, otsu(read_image(source.folder / name), *setting))
            for name, true in truths(source).items()
        )
        return object_scores(tally(*pair) for pair in found)

    pool, test = protocol.parted(data, TUNING.value)
    settings = [(s, d, n) for s in (0.5, 1, 2) for d in (3, 5, 8, 12) for n in (15, 60)]
    return scores(test, max(settings, key=lambda one: scores(pool, one)["object_f1"]))


def labelled(data: str, seed: int, suggests: bool) -> Labelling:
    """After the budget."""
    source, _, pool = protocol.described_pool(data, TUNING.value)
    suggester = Suggester(pool.describer.shown_within) if suggests else None
    own = Protocol(90 if common.TINY.value else 900, seed, suggester=suggester)
    start = labelling_of(pool, source.classes)
    person = SimulatedPerson(start, source, read_truth(source, pool), own)
    for _ in person.steps(voi.unceasing):
        current = person.current
    return current


def checked(data: str, current: Labelling) -> dict[str, float]:
    """How often a check of five minutes holds the pool's true count, and its relative width."""
    pool, ids = current.pool, current.class_ids
    images = [pool.file(bag) for bag in range(len(pool.images))]
    subject = Subject(current.as_run(), pool.folder, images, pool.describer, ids, current)
    census, true = census_of(subject), true_marks(subject, protocol.parted(data, TUNING.value)[0])
    checks = (census.counts(simulated_windows(census, true, seed, 300)) for seed in range(_CHECKS))
    _, low, high = np.array([one.total for one in checks if one]).T
    count = sum(map(len, true.values()))
    return {"held": np.mean((low <= count) & (count <= high)), "width": np.mean(high - low) / count}


def by_voi(data: str, seed: int, suggests: bool) -> dict[str, float]:
    current, test = labelled(data, seed, suggests), protocol.parted(data, TUNING.value)[1]
    paint, true = (
        partial(paint_objects, current.pool.describer, model=current.model()),
        truths(test),
    )
    found = {name: paint(image_file(test.folder / name)) for name in true}
    figure = Figure((15, 10), layout="constrained")
    columns = figure.subplots(2, min(len(true), 3), squeeze=False).T
    for column, name in zip(columns, true, strict=False):
        for axes, numbers, title in zip(column, (found, true), ("found", "true"), strict=True):
            axes.imshow(with_outlines(read_image(test.folder / name), numbers[name]))
            axes.set(title=f"{title}: {len(np.unique(numbers[name])) - 1}", xticks=[], yticks=[])
    common.write_figure(f"objects_{data}{'_suggested' * suggests}", figure)
    scores = object_scores(tally(true[name], found[name]) for name in true)
    return scores | checked(data, current)


def _row(runs: list[dict[str, float]]) -> dict[str, str]:
    found = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    row = {"F1": common.mean_and_error(found["object_f1"])}
    row["count's error, %"] = common.mean_and_error(100 * found["count_error"], 1)
    checks = {"the check holds": "held", "its width": "width"}
    return row | {title: f"{found[x].mean():.0%}" for title, x in checks.items() if x in found}


def experiment() -> None:
    rows = []
    for data in set_names():
        key = {"data": data, "tuning": TUNING.value}
        for suggests in (False,) if common.TINY.value else (True, False):
            run = partial(by_voi, data, suggests=suggests)
            runs = common.cells("objects", key | {"suggests": suggests}, run)
            name = f"{'suggested' if suggests else 'drawn'} outlines"
            rows.append({"set": data, "by": name} | _row(runs))
        runs = [common.cell("objects", key, partial(by_otsu, data))]
        rows.append({"set": data, "by": "Otsu and a watershed"} | _row(runs))
    common.write_table("objects", rows)


if __name__ == "__main__":
    common.launch(experiment)
