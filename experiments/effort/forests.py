"""How many seconds does `voi` need for the score that a random forest has after 1,200?

The forests stand for the methods of ilastik (scikit-image's filters) and Convpaint (DINOv2's
tokens, here as the product blends them). Each gets one example a class at 10 s, and then clicks on
its own errors at 3 s, so its person finds mistakes for free. It is refitted after every ten clicks.
"""

import functools
from functools import partial

import numpy as np
from jaxtyping import Float, Int, Shaped
from matplotlib.figure import Figure
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from miml_jax.io.images import Places, read_image
from miml_jax.learners.metrics import confusion, table_scores
from miml_jax.questions import example, point
from miml_jax.reports.pixel_scores import TestPixels, sample_test_pixels
from miml_jax.sources.image_files import ImageFile

METHODS = ("ilastik", "Convpaint")
_CLICKS = 10


def filter_features(image: ImageFile, places: Places) -> Float[np.ndarray, "pixel feature"]:
    """Intensity, edges and texture of each colour channel, at sigmas from 1 to 16."""
    features = multiscale_basic_features(read_image(image.path), sigma_min=1, channel_axis=-1)
    return features[tuple(places.T)]


@functools.lru_cache(1)
def _pixels(data: str, method: str) -> tuple[TestPixels, TestPixels]:
    """Pixels of the pool to click on, and the test pixels that `voi` is scored on."""
    source, held_out, pool, _, test = protocol.problem(data)
    count = protocol.test_pixels()
    if method == "ilastik":
        clickable = sample_test_pixels(filter_features, source, count // 4)
        return clickable, sample_test_pixels(filter_features, held_out, count)
    clickable = sample_test_pixels(pool.describer.features, source, count // 4)
    tokens = slice(pool.bags.groups.tokens)
    clickable, test = (x._replace(features=x.features[:, tokens]) for x in (clickable, test))
    return clickable, test


def forest_score(data: str, method: str, seed: int) -> float:
    (features, labels, weights), test = _pixels(data, method)
    random, forest = np.random.default_rng(seed), RandomForestClassifier(random_state=seed)

    def evenly(among: Shaped[np.ndarray, "pixel"], count: int) -> Int[np.ndarray, "count"]:
        return random.choice(len(labels), count, p=weights * among / np.sum(weights * among))

    clicked = np.concatenate([evenly(labels == label, 1) for label in np.unique(labels)])
    left = int((protocol.times()[-1] - example.RULES.seconds * len(clicked)) // point.RULES.seconds)
    for done in range(0, left, _CLICKS):
        looked = evenly(np.ones(len(labels)), 4000)
        forest.fit(features[clicked], labels[clicked])
        wrong = looked[forest.predict(features[looked]) != labels[looked]]
        clicked = np.append(clicked, wrong[: min(_CLICKS, left - done)])
    said = forest.fit(features[clicked], labels[clicked]).predict(test.features)
    classes = len(protocol.problem(data).source.classes.names)
    return table_scores(confusion(test.labels, said, classes, test.weights))["mean_iou"]


def forest_scores(data: str, method: str) -> list[float]:
    def score(seed: int) -> float:
        key = {"data": data, "method": method, "seed": seed}
        return common.cell("forests", key, partial(forest_score, data, method, seed))

    return [score(seed) for seed in common.seeds()]


def experiment() -> None:
    sets, marks, rows = protocol.set_names(), protocol.full_marks(), []
    figure = Figure((3.4 * len(sets), 3.4), layout="constrained")
    for data, axes in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        runs = [protocol.run(protocol.Trial(data), seed, marks) for seed in common.seeds()]
        curve, row = np.mean([run["mean_iou"] for run in runs], axis=0), {"set": data}
        axes.semilogx(marks, curve, "ko-", label="voi")
        for index, method in enumerate(METHODS):
            scores = forest_scores(data, method)
            # The first time from which the curve stays at or above the forest's score.
            stays = np.minimum.accumulate(curve[::-1])[::-1] >= np.mean(scores)
            row[method] = common.mean_and_error(scores)
            row[f"our seconds for {method}'s"] = (
                f"{marks[stays.argmax()]:.0f}" if stays.any() else "more"
            )
            axes.axhline(np.mean(scores), color=f"C{index}", label=f"{method}, at the end")
        axes.set(title=data, xlabel="simulated seconds", ylabel="mean IoU")
        rows.append(row)
    axes.legend(frameon=False)
    common.write_table("forests", rows)
    common.write_figure("forests", figure)


if __name__ == "__main__":
    common.launch(experiment)
