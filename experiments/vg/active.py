"""VG's studies on MSRC (sections 4.2.2 to 4.2.4, figures 14 to 17), with today's defaults.

As in the paper, a fifth of the images is the pool and the rest the test set, and a run starts from
five tags a class. The features are DINOv2's, the learner is `ridge` and the rule is `voi`. The
script `printed` has the paper's own.
"""

import dataclasses
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure
from PIL import Image

from experiments.helpers import common, protocol
from experiments.helpers.common import Split
from experiments.helpers.protocol import Trial
from miml_jax import learners
from miml_jax.active import learn
from miml_jax.active.state import State
from miml_jax.bags import ABSENT, NO_CLASS, UNLABELLED, Annotations, pack, unannotated
from miml_jax.io.dataset import Dataset
from miml_jax.io.images import find_images
from miml_jax.questions import KINDS, Question
from miml_jax.reports.evaluation import scores_of
from miml_jax.reports.region_images import question_image
from miml_jax.reports.report import KIND_COLOURS
from miml_jax.reports.simulation import Asked, answer_text
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.regions.folder import describe_folder

DISTRACTORS = flags.DEFINE_string(
    "distractors", None, "Folder of images that show no class. Default: the archery images."
)
SCORE = "region_class_accuracy"


def _distractor_folder() -> Path:
    if not common.TINY.value:
        return Path(DISTRACTORS.value or common.data_folder("effort") / "archery" / "images")
    for index in range(4):
        noise = np.random.default_rng(index).integers(0, 255, (64, 64, 3), np.uint8)
        Image.fromarray(noise).save(path := common.output(f"distractors/{index}.png"))
    return path.parent


def _with_distractors(pool: Dataset) -> Dataset:
    """The pool and up to 80 negative images. Such an image has a single true region."""
    folder, (_, size, _) = _distractor_folder(), pool.bags.features.shape
    described = describe_folder(
        folder,
        Describer(pool.recipe),
        find_images(folder)[:80],
        common.output("distractor-features"),
        lambda name, size: np.zeros(size, np.int16),
    )
    found = [item.description for item in described]
    own = [[row[mask] for row, mask in zip(x, pool.bags.mask, strict=True)] for x in pool.bags[::2]]
    bags = pack(own[0] + [d.features for d in found], own[1] + [d.areas for d in found])
    bags = jax.tree.map(lambda x: _widened(x, size), bags)
    extra = bags.mask[len(pool.names) :]
    truth = Annotations(
        np.pad(pool.truth.tags, ((0, len(found)), (0, 0)), constant_values=ABSENT),
        np.concatenate(
            [pool.truth.regions, np.where(extra, NO_CLASS, UNLABELLED).astype(np.int32)]
        ),
    )
    return dataclasses.replace(pool, bags=bags, truth=truth)


def _widened(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, [(0, 0), (0, size - rows.shape[1])] + [(0, 0)] * (rows.ndim - 2))


@cache
def _data(features: str, regions: str, distractors: bool) -> tuple[Split, State]:
    dataset = common.whole_set("msrc", features, regions)
    order = np.random.default_rng(0).permutation(len(dataset.names))
    pool, test = map(dataset.subset, np.split(order, [max(len(order) // 5, 12)]))
    pool = _with_distractors(pool) if distractors else pool
    test = dataclasses.replace(test, superpixels=None)  # the paper scores regions
    return Split(pool, test), learn.start(pool.bags, unannotated(pool.bags, len(pool.classes)))


def _runs(trial: Trial, distractors: bool = False) -> list[dict]:
    def compute(seed: int) -> dict:
        return protocol.run_on(*_data(trial.features, trial.regions, distractors), trial, seed)

    key = trial._asdict() | {"distractors": distractors}
    return [
        common.cell("vg_active", key | {"seed": s}, partial(compute, s)) for s in common.seeds()
    ]


def _ceiling(trial: Trial) -> float:
    pool, test = _data(trial.features, trial.regions, False)[0]
    return scores_of(learners.LEARNERS[trial.learner].fit(pool.bags, pool.truth), test).overall[
        SCORE
    ]


def _studies(active: Trial) -> dict[str, dict[str, list[dict]]]:
    active = active._replace(start_tags=5)
    random, region = active._replace(strategy="random"), ("region",)
    long = 3000.0
    studies = {
        "levels": {
            "multi-level active": _runs(active._replace(budget=long)),
            "single-level active": _runs(active._replace(budget=long, kinds=region)),
            "multi-level random": _runs(random._replace(budget=2 * long)),
            "single-level random": _runs(random._replace(budget=2 * long, kinds=region)),
        },
        "distractors": {"active": _runs(active, True), "random": _runs(random, True)},
    }
    for tags in (2, 4, 8):
        trials = {"active": active, "random": random, "oracle": active._replace(strategy="oracle")}
        studies[f"{tags} starting tags"] = {
            name: _runs(trial._replace(start_tags=tags)) for name, trial in trials.items()
        }
    return studies


def _queries(trial: Trial, result: dict) -> Figure:
    """The first twelve questions of one run, as in figure 15."""
    pool = _data(trial.features, trial.regions, False)[0].pool
    figure = Figure((12, 7), layout="constrained")
    grid = figure.subplots(3, 4).ravel()
    for axes in grid:
        axes.axis("off")
    for axes, (kind, bag, region, answer, seconds) in zip(grid, result["asked"], strict=False):
        asked = Asked(Question(kind, bag, region), np.array(answer), seconds)
        axes.imshow(question_image(pool, asked.question, asked.answer))
        words = dict.fromkeys(answer_text(asked, pool).split("|"))
        axes.set_title(f"{kind}: {', '.join(words)}", fontsize=9, parse_math=False)
    return figure


def experiment() -> None:
    rows, trial = [], Trial("msrc")
    ceiling = common.cell("vg_active", {"ceiling": True}, partial(_ceiling, trial))
    studies, figure = _studies(trial), Figure((14, 7.5), layout="constrained")
    *panels, kinds = figure.subplots(2, 3).ravel()
    for axes, (study, curves) in zip(panels, studies.items(), strict=True):
        for name, results in curves.items():
            row = {"study": study, "strategy": name}
            row["area"] = common.mean_and_error(protocol.areas(results, SCORE))
            if study == "levels":
                reached = protocol.seconds_to_reach(results, ceiling - 0.01, SCORE)
                row |= {"ceiling": f"{ceiling:.3f}", "seconds to within 0.01": f"{reached:.0f}"}
                nearly = protocol.seconds_to_reach(results, 0.95 * ceiling, SCORE)
                row["to 95% of it"] = f"{nearly:.0f}"
            rows.append(row | protocol.shares(results))
            protocol.draw_curve(axes, results, SCORE, label=name)
        axes.axhline(ceiling, color="grey", ls="--", lw=1)
        axes.set(title=study)
        axes.legend(frameon=False)
    first = studies["levels"]["multi-level active"]
    kinds.stackplot(
        first[0]["seconds"], protocol.spending(first), labels=KINDS, colors=KIND_COLOURS
    )
    kinds.set(title="kinds of question", xlabel="simulated seconds", ylabel="seconds spent")
    kinds.legend(loc="lower right")
    common.write_figure("vg_active", figure)
    common.write_figure("vg_queries", _queries(trial, first[0]))
    common.write_table("vg_active", rows)


if __name__ == "__main__":
    common.launch(experiment)
