"""Random forests, which stand for the methods of ilastik and of Convpaint."""

import numpy as np
from jaxtyping import Int
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.clicking import Labeller, Rows, Tool
from miml_jax.io.images import Places, read_image
from miml_jax.reports.pixel_scores import sample_test_pixels
from miml_jax.sources.image_files import ImageFile

_REFIT_SECONDS = 30.0  # ten clicks


def filter_features(image: ImageFile, places: Places) -> Rows:
    """Intensity, edges and texture of each colour channel, at sigmas from 1 to 16."""
    features = multiscale_basic_features(read_image(image.path), sigma_min=1, channel_axis=-1)
    return features[tuple(places.T)]


def _fit(rows: Rows, labels: Int[np.ndarray, "pixel"], seed: int) -> Labeller:
    return RandomForestClassifier(random_state=seed).fit(rows, labels).predict


def on_filters(data: str) -> Tool:
    (source, test), count = protocol.parted(data), protocol.test_pixels()
    clickable = sample_test_pixels(filter_features, source, count // 4)
    return Tool(clickable, sample_test_pixels(filter_features, test, count), _fit, _REFIT_SECONDS)


def on_tokens(data: str) -> Tool:
    """DINOv2's, as the product blends them."""
    source, _, pool, _, test = protocol.problem(data)
    clickable = sample_test_pixels(pool.describer.features, source, protocol.test_pixels() // 4)
    tokens = slice(pool.bags.groups.tokens)
    clickable, test = (x._replace(features=x.features[:, tokens]) for x in (clickable, test))
    return Tool(clickable, test, _fit, _REFIT_SECONDS)
