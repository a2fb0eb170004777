"""A run's model, as it is stored in `run.json` and applied to arrays."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8
from numpy.typing import ArrayLike

from miml_jax.errors import InputError
from miml_jax.io.bags_file import recipe_from_json, recipe_to_json
from miml_jax.io.classes import Classes, named_classes
from miml_jax.io.dataset import Dataset, Recipe
from miml_jax.learners import LEARNERS, Model
from miml_jax.network import model as network
from miml_jax.quality import USUAL_SCALE
from miml_jax.sources.arrays import describer_of, paint_array
from miml_jax.sources.image_files import image_array
from miml_jax.sources.objects import objects_in, with_objects
from miml_jax.sources.painting import grid_features, probability_planes
from miml_jax.store.checks import load_check
from miml_jax.store.values import load_header, load_value, save_value
from miml_jax.vision.objects import numbered
from miml_jax.vision.pixel_features import TokenGrid

FORMAT, VERSION = "miml-jax run", 4
ANSWERS = "answers.sqlite"  # present in the runs that people have answered
NETWORK = "network"
_MODELS = {name: learner.model for name, learner in LEARNERS.items()} | {NETWORK: network.Model}


class Run(NamedTuple):
    """All that it takes to predict.

    Its methods take an image as `[height, width]` or `[height, width, band]`, with the values that
    its file would have. `weights` is a folder with DINOv2's files, as `--weights`.
    """

    learner: str  # a key of `learners.LEARNERS`, or NETWORK
    model: Model
    classes: tuple[str, ...]
    colours: UInt8[np.ndarray, "classes 3"]
    recipe: Recipe
    num_features: int
    calibration: float = USUAL_SCALE  # of the probabilities, as the run's check has found it

    def predict(
        self, image: ArrayLike, weights: str | None = None
    ) -> UInt8[np.ndarray, "height width"]:
        """The mask that `miml predict` writes: each pixel's class, or 255 for none of them."""
        labels = paint_array(self.model, self.recipe, image_array(image), weights).labels
        return np.where(labels < 0, 255, labels).astype(np.uint8)

    def objects(
        self, image: ArrayLike, weights: str | None = None
    ) -> Int[np.ndarray, "height width"]:
        """What `miml predict --format objects` writes: each object's number from 1, or 0."""
        own = image_array(image)
        painted = paint_array(self.model, self.recipe, own, weights)
        if counted := self.counted():
            describer = describer_of(self.recipe, self.model, weights)
            painted = with_objects(painted, describer, own, self.model)
        found = objects_in(painted, self.classes, counted)
        return numbered(found, painted.labels.shape)

    def counted(self) -> tuple[int, ...]:
        """The classes whose single objects the model tells apart."""
        shapes = getattr(self.model, "shapes", None)
        return tuple(np.flatnonzero(shapes.counted).tolist()) if shapes else ()

    def probabilities(
        self, image: ArrayLike, weights: str | None = None
    ) -> Float[np.ndarray, "height width classes"]:
        """Those that `miml predict` writes. What a pixel lacks of 1 is "none of the classes"."""
        own = self.model, self.recipe, image_array(image), weights, self.calibration
        labels, _, found, *_ = paint_array(*own)
        assert found is not None
        return np.dstack(list(probability_planes(labels, found))[:-1])

    def features(
        self, image: ArrayLike, weights: str | None = None
    ) -> Float[np.ndarray, "row column feature"]:
        """What `model.posteriors` takes. A very large image has them at a smaller size."""
        describer, own = describer_of(self.recipe, self.model, weights), image_array(image)
        return grid_features(describer, own, describer.filtered_size(own))

    def tokens(self, image: ArrayLike, weights: str | None = None) -> TokenGrid:
        """The backbone's part of the features, for `pixel_features` and `paint`."""
        return describer_of(self.recipe, None, weights).token_grid(image_array(image))


def run_of(learner: str, model: Model, dataset: Dataset) -> Run:
    """The run of a `model` that was learned from `dataset`."""
    width = dataset.bags.features.shape[-1]
    return Run(learner, model, dataset.classes, dataset.colours, dataset.recipe, width)


def mask_classes(run: Run) -> Classes:
    """The run's classes, with the values that stood for them in its masks."""
    plain = named_classes(run.classes)
    return plain._replace(
        colours=run.colours,
        indices=tuple(run.recipe.options.get("mask_values", plain.indices)),
        coloured=not np.array_equal(run.colours, plain.colours),
        counted=run.counted(),
    )


def save_run(folder: str | Path, run: Run, digest: str | None = None) -> None:
    """`digest` is that of the stored answers which it has learned."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "learner": run.learner,
        "classes": run.classes,
        "colours": run.colours.tolist(),
        "num_features": run.num_features,
        "recipe": recipe_to_json(run.recipe),
    }
    save_value(
        Path(folder, "run.json"), header | ({"answers": digest} if digest else {}), run.model
    )


def saved_digest(folder: Path) -> str | None:
    return load_header(folder / "run.json", FORMAT, VERSION).get("answers")


def load_run(folder: str | Path) -> Run:
    """As it was last saved."""
    path = Path(folder, "run.json")
    if not path.is_file():
        raise InputError(f"{folder} holds no model. `miml fit`, `simulate` or `annotate` make one.")
    header = load_header(path, FORMAT, VERSION)
    try:
        run = Run(
            header["learner"],
            load_value(path, header, _MODELS[header["learner"]]),
            tuple(map(str.strip, header["classes"])),
            np.array(header["colours"], np.uint8).reshape(len(header["classes"]), 3),
            recipe_from_json(header["recipe"]),
            int(header["num_features"]),
        )
        features = jax.ShapeDtypeStruct((1, run.num_features), np.float32)
        if jax.eval_shape(lambda x: run.model.posteriors(x), features).shape[1] != len(run.classes):
            raise ValueError("its classes are not its model's")
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, EOFError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from error
    return calibrated(run, Path(folder))


def calibrated(run: Run, folder: Path) -> Run:
    with contextlib.suppress(InputError):  # the masks need no check
        if found := load_check(folder).calibration:
            return run._replace(calibration=found.scale)
    return run
