"""Convpaint's own package, with its default settings, on sampled pixels.

Its weights come from their copies on Hugging Face. Its feature extraction and its classifier are
called one by one, as `train` and `segment` would describe every image again for each fit.
"""

import contextlib
import io
import threading
from typing import Any
from unittest import mock

import numpy as np
from jaxtyping import Int

from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.clicking import Labeller, Rows, Tool
from miml_jax.io.images import Places, read_image
from miml_jax.reports.pixel_scores import sample_test_pixels
from miml_jax.sources.image_files import ImageFile

_REFIT_SECONDS = 75.0  # 25 clicks, as a fit takes up to half a minute of a core


def _vgg(_: str) -> Any:
    import timm
    import torchvision

    model = torchvision.models.vgg16()
    copy = timm.create_model("vgg16.tv_in1k", pretrained=True)
    model.features.load_state_dict(copy.features.state_dict())
    return model.eval()


def _dinov2(_: str) -> Any:
    import transformers

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-with-registers-small").eval()
    first = 1 + model.config.num_register_tokens
    model.forward_features = lambda x: {"x_norm_patchtokens": model(x).last_hidden_state[:, first:]}
    return model


class Convpaint:
    """A pixel's row has the numbers of the four patches around it, and then their weights."""

    def __init__(self, alias: str) -> None:
        from napari_convpaint import ConvpaintModel, feature_extractors

        with (
            mock.patch.object(feature_extractors.Hookmodel, "create_model", staticmethod(_vgg)),
            mock.patch.object(
                feature_extractors.Dinov2Features, "create_model", staticmethod(_dinov2)
            ),
        ):
            self.model = ConvpaintModel(alias)
        self.model.set_params(channel_mode="rgb")
        self._patches, self._lock = list[Rows](), threading.Lock()

    def rows(self, image: ImageFile, places: Places) -> Rows:
        with self._lock:  # the model keeps the last image's padding
            colours = np.moveaxis(read_image(image.path), -1, 0)
            grid = self.model._get_features(colours, restore_input_form=False)[0][:, 0]
            padding = np.array(self.model.paddings[0])[:, 0]
            at = (places + padding + 0.5) / self.model.fe_model.get_patch_size() - 0.5
            corners = np.floor(at)[:, None] + np.indices((2, 2)).reshape(2, 4).T
            weights = np.prod(1 - np.abs(corners - at[:, None]), axis=-1)
            corners = np.where(weights[..., None] > 0, corners, corners[:, :1]).astype(int)
            flat = np.ravel_multi_index(corners.T, grid.shape[1:], mode="clip").T
            used, numbers = np.unique(flat, return_inverse=True)
            numbers += sum(map(len, self._patches))
            self._patches.append(grid.reshape(len(grid), -1)[:, used].T)
        return np.hstack([numbers, weights])

    def fit(self, rows: Rows, labels: Int[np.ndarray, "pixel"], _: int) -> Labeller:
        """It learns from the nearest patches, and blends the patches' probabilities."""
        if len(self._patches) > 1:
            self._patches = [np.concatenate(self._patches)]
        patches, nearest = self._patches[0], rows[np.arange(len(rows)), rows[:, 4:].argmax(axis=1)]
        with contextlib.redirect_stdout(io.StringIO()):  # it prints each of its steps
            classifier = self.model._clf_train(patches[nearest.astype(int)], labels)

        def labeller(rows: Rows) -> Int[np.ndarray, "pixel"]:
            used, numbers = np.unique(rows[:, :4].astype(int), return_inverse=True)
            probabilities = classifier.predict_proba(patches[used])[numbers]
            return classifier.classes_[np.sum(probabilities.T * rows[:, 4:].T, axis=1).argmax(0)]

        return labeller


def tool(alias: str, data: str) -> Tool:
    """`alias` is Convpaint's: "vgg" is its default, and "dinov2" its choice for photos."""
    (source, test), count, own = protocol.parted(data), protocol.test_pixels(), Convpaint(alias)
    clickable = sample_test_pixels(own.rows, source, count // 4)
    return Tool(clickable, sample_test_pixels(own.rows, test, count), own.fit, _REFIT_SECONDS)
