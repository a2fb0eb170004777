"""Notices images that are not like those which a run has learned from."""

import functools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from miml_jax.io.bands import finite_sample, range_of, scaling_in
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import count_bands, read_values
from miml_jax.sources.describer import PixelDescriber, is_of_pixels
from miml_jax.sources.image_files import ImageFile
from miml_jax.sources.regions.paint import Painting
from miml_jax.vision import filters
from miml_jax.vision.gaps import nth_places
from miml_jax.vision.pixel_features import LEAST_SPREAD
from miml_jax.wording import number_of

WORDS = ("outside the run's range", "lacks the run's bands", "unlike the run's images")
_MOST_OUTSIDE = 0.25  # of an image's values, by over a tenth of the range
_COMPARED = 24  # pixels of an image
_STRANGE = 1.15  # times the distance within which 19 in 20 of the run's own pixels have another
_NAMED = 5

Oddities = Bool[np.ndarray, "3"]  # whether each of the WORDS holds


def is_out_of_range(recipe: Recipe, path: Path) -> bool:
    scaling = scaling_in(recipe.options)
    if not (scaling.range and count_bands(path, bool(scaling.shown))[1]):
        return False
    values = read_values(path, bool(scaling.shown))
    low, high = range_of(values, scaling)
    shares = (finite_sample(values[..., scaling.shown_of(values.shape[2])]) - low) / (high - low)
    return bool(len(shares)) and bool(np.mean(np.abs(shares - 0.5) > 0.6) > _MOST_OUTSIDE)


def _has_seen_colour(recipe: Recipe) -> bool:
    """In grey images, the filters of the colour axes have the least spread that is allowed."""
    spread = recipe.arrays["filter_spread"][: filters.COUNT] / filters.TYPICAL
    return bool(spread[filters.COLOURS].max() > 3 * LEAST_SPREAD)


def lacks_bands(recipe: Recipe, image: ImageFile, describer: PixelDescriber | None) -> bool:
    scaling = scaling_in(recipe.options)
    if scaling.shown or scaling.bands > 3:
        return count_bands(image.path, bool(scaling.shown))[0] < scaling.bands
    if not (describer and is_of_pixels(recipe) and _has_seen_colour(recipe)):
        return False
    shown = describer.planes(image)[::4, ::4, :3]
    # A blank image, such as a black frame, is grey by nature.
    return bool((shown == shown[..., :1]).all() and np.ptp(shown) > 8)


def _squares(
    rows: Float[np.ndarray, "row feature"], points: Float[np.ndarray, "point feature"]
) -> Float[np.ndarray, "row point"]:
    """Of their distances."""
    return np.sum(rows**2, 1)[:, None] + np.sum(points**2, 1) - 2 * rows @ points.T


@functools.lru_cache(2)
def _usual_square(landmarks: bytes, width: int) -> float:
    """Within which 19 in 20 of these have another."""
    own = np.unique(np.frombuffer(landmarks, np.float32).reshape(-1, width), axis=0)
    return float(np.quantile(np.sort(_squares(own, own))[:, min(1, len(own) - 1)], 0.95))


def strangeness(describer: PixelDescriber, image: ImageFile, model: Any) -> float:
    """How far the image's usual pixel lies from the model's landmarks, which are the pool's."""
    if not (count := describer.count_with_data(image)):
        return 0.0
    ranks = np.random.default_rng(0).integers(count, size=_COMPARED)
    places = nth_places(describer.valid(image), image.size, ranks)
    landmarks = np.asarray(model.landmarks, np.float32)
    own = _squares(describer.appearance(image, places), landmarks).min(axis=1)
    return float(np.median(own) / (_usual_square(landmarks.tobytes(), landmarks.shape[1]) + 1e-3))


def oddities_of(
    recipe: Recipe, image: ImageFile, describer: PixelDescriber | None = None, model: object = None
) -> Oddities:
    """A model of regions comes without a `describer`, and is not asked how the image looks."""
    causes = is_out_of_range(recipe, image.path), lacks_bands(recipe, image, describer)
    if any(causes) or not describer:
        return np.array([*causes, False])
    return np.array([*causes, strangeness(describer, image, model) > _STRANGE])


def in_words(oddities: Oddities | None) -> str:
    return "" if oddities is None else "; ".join(WORDS[at] for at in np.flatnonzero(oddities))


def reported(
    painted: Iterable[tuple[str, Painting]], recipe: Recipe
) -> Iterator[tuple[str, Painting]]:
    """Passes them on, and then warns of each oddity once."""
    names: list[list[str]] = [[] for _ in WORDS]
    for name, painting in painted:
        for kind in () if painting.oddities is None else np.flatnonzero(painting.oddities):
            names[kind].append(name)
        yield name, painting
    scaling = scaling_in(recipe.options)
    low, high = scaling.range or (0, 255)
    bands = f"{scaling.bands} bands" if scaling.shown or scaling.bands > 3 else "3 bands, in grey"
    sentences = (
        f"outside the run's range of {low:.6g} to {high:.6g} (--range LOW,HIGH sets theirs)",
        f"with fewer than the run's {bands}",
        "like nothing that the run has learned from (add some to its images, and label them)",
    )
    for own, sentence in zip(names, sentences, strict=True):
        if own:
            logging.getLogger(__name__).warning(
                "The masks may be wrong for %s %s: %s%s",
                number_of(len(own), "image"),
                *(sentence, ", ".join(own[:_NAMED]), ", ..." if own[_NAMED:] else "."),
            )
