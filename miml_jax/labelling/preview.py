"""The mask that follows a person's strokes while they draw, before anything is stored."""

import functools
import math
import threading
import zlib
from collections import OrderedDict
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from miml_jax import ridge
from miml_jax.bags import NO_ANSWER, NO_CLASS
from miml_jax.io.images import LabelMap, Places, resize_labels
from miml_jax.labelling.marking import sample_of
from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.run import Labelling
from miml_jax.labelling.session import Moment
from miml_jax.numerics.arrays import Array, in_blocks
from miml_jax.numerics.nystrom import FeatureMap
from miml_jax.questions import STROKES, Question
from miml_jax.sources.painting import grid_features, likeliest
from miml_jax.sources.pool import Pool
from miml_jax.store.drawings import Drawing

TILE = 256  # the side of the parts in which a large image's mask comes at full detail
_DRAFT = ""  # the key of the strokes in hand, which no stored answer has
_OVERVIEW = 180_000  # pixels
_IMAGES_KEPT, _MODELS_KEPT, _PLACES_KEPT = 3, 8, 20_000


class Sizes(NamedTuple):
    overview: tuple[int, int]
    detail: tuple[int, int]  # the finest at which the model paints


def mask_sizes(pool: Pool, bag: int) -> Sizes:
    height, width = detail = pool.describer.filtered_size(pool.file(bag))
    shrink = min(1.0, math.sqrt(_OVERVIEW / (height * width)))
    return Sizes((max(1, round(shrink * height)), max(1, round(shrink * width))), detail)


@jax.jit
def _to_landmarks(
    feature_map: FeatureMap, features: Float[Array, "pixel feature"]
) -> Float[Array, "pixel point"]:
    return feature_map.kernel(features, feature_map.landmarks)


def _labels(model: ridge.Model | None, values: Float[np.ndarray, "pixel point"]) -> LabelMap:
    """The likeliest of `model.posteriors`, from its kernel's values."""
    if model is None:
        return np.full(len(values), NO_ANSWER, np.int16)
    logits = values @ np.asarray(model.coefficients) + np.where(model.seen, model.offsets, -np.inf)
    return np.array([*range(logits.shape[1] - 1), NO_CLASS], np.int16)[logits.argmax(axis=1)]


class MaskPreview:
    """Any thread may call it. It keeps what strokes do not change, for the last few images."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self._lock = pool, threading.Lock()
        self._overview = functools.lru_cache(_IMAGES_KEPT)(self._overview_features)
        self._models: OrderedDict[tuple, tuple[ridge.Model | None, FeatureMap]] = OrderedDict()
        self._kernels: OrderedDict[int, tuple[FeatureMap, Float[np.ndarray, "pixel point"]]] = (
            OrderedDict()
        )
        self._features: dict[tuple[int, ...], Float[np.ndarray, "feature"]] = {}

    def _overview_features(self, bag: int) -> Float[np.ndarray, "pixel feature"]:
        size = mask_sizes(self.pool, bag).overview
        return grid_features(self.pool.describer, self.pool.file(bag), size).reshape(
            -1, self.pool.bags.row_width
        )

    def _kernel_values(self, bag: int, feature_map: FeatureMap) -> Float[np.ndarray, "pixel point"]:
        """Between the overview's pixels and the landmarks: nearly all the work of a mask."""
        known, values = self._kernels.pop(bag, (None, None))
        if values is None or known is not feature_map:
            values = in_blocks(functools.partial(_to_landmarks, feature_map), self._overview(bag))
        self._kernels[bag] = feature_map, values
        if len(self._kernels) > _IMAGES_KEPT:
            self._kernels.popitem(last=False)
        return values

    def _features_at(self, bag: int, places: Places) -> Float[np.ndarray, "pixel feature"]:
        """Earlier strokes keep most of their rows, so only the last one needs filtering."""
        keys = [(bag, *place) for place in places.tolist()]
        if len(self._features) > _PLACES_KEPT:
            self._features.clear()
        if new := [at for at, key in enumerate(keys) if key not in self._features]:
            found = self.pool.features_at(bag, places[new])
            self._features.update(zip((keys[at] for at in new), found, strict=True))
        return np.stack([self._features[key] for key in keys])

    def _with_strokes(
        self, current: Labelling, bag: int, strokes: Drawing, person: str
    ) -> Labelling:
        """Just what storing them would give."""
        answer = answer_to(current, Question(STROKES, bag), strokes, _DRAFT, person)
        rows = sample_of(self.pool, answer, current.per_mask(), self._features_at)
        current = current._replace(samples=current.samples | {_DRAFT: rows})
        return current.with_answers([answer]).learned()

    def _model(
        self, now: Moment, bag: int, strokes: Drawing | None, person: str
    ) -> tuple[ridge.Model | None, FeatureMap]:
        drawn = strokes and (zlib.crc32(np.ascontiguousarray(strokes.labels).data), *strokes[1:])
        with self._lock:
            if (key := (now.changes, bag, drawn, drawn and person)) not in self._models:
                taught = (
                    self._with_strokes(now.labelling, bag, strokes, person)
                    if strokes
                    else now.labelling
                )
                self._models[key] = taught.model_for(bag), taught.state.space.feature_map
                if len(self._models) > _MODELS_KEPT:
                    self._models.popitem(last=False)
            return self._models[key]

    def _where_data(
        self, labels: LabelMap, bag: int, size: tuple[int, int], box: Any = ...
    ) -> LabelMap:
        valid = self.pool.describer.valid(self.pool.file(bag))
        return (
            labels
            if valid is None
            else np.where(resize_labels(valid, size)[box], labels, NO_ANSWER)
        )

    def mask(
        self,
        now: Moment,
        bag: int,
        strokes: Drawing | None = None,
        tile: tuple[int, int] | None = None,
        person: str = "",
    ) -> LabelMap:
        """The model's own labels, had it learned the `strokes`: an overview, or one `tile`."""
        model, feature_map = self._model(now, bag, strokes, person)
        sizes = mask_sizes(self.pool, bag)
        if tile is None:
            values = self._kernel_values(bag, feature_map)
            return self._where_data(
                _labels(model, values).reshape(sizes.overview), bag, sizes.overview
            )
        top, left = TILE * tile[0], TILE * tile[1]
        shape = min(TILE, sizes.detail[0] - top), min(TILE, sizes.detail[1] - left)
        if model is None:
            return np.full(shape, NO_ANSWER, np.int16)
        file = self.pool.file(bag)
        box = np.s_[top : top + TILE, left : left + TILE]
        features = grid_features(self.pool.describer, file, sizes.detail, box).reshape(
            math.prod(shape), -1
        )
        labels = likeliest(in_blocks(model.posteriors, features)).reshape(shape)
        return self._where_data(labels, bag, sizes.detail, box)
