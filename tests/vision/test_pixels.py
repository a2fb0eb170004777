"""Tiles, filters and backbones."""

import sys
import types
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.feature import hessian_matrix, hessian_matrix_eigvals

from miml_jax.errors import InputError
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import resize, to_lab
from miml_jax.sources import backbones
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import image_file
from miml_jax.sources.painting import paint_pixels
from miml_jax.vision import filters, tiles
from miml_jax.vision.backbones import PATCH
from miml_jax.vision.painting import paint_window
from miml_jax.vision.pixel_features import features_at, learn_basis, project

RANDOM = np.random.default_rng(0)
IMAGE = (255 * ndimage.gaussian_filter(RANDOM.random((600, 700, 3)), (2, 2, 0))).astype(np.uint8)


def mean_colours(tile):
    return tile.reshape(len(tile) // PATCH, PATCH, -1, PATCH, 3).mean(axis=(1, 3), dtype=np.float32)


def test_curvatures_are_scikit_images():
    lab = to_lab(IMAGE[:90, :90])
    smooth = ndimage.gaussian_filter(lab[..., 0], 3.2, truncate=3)
    hessian = hessian_matrix(smooth, 0, use_gaussian_derivatives=False)
    expected = 3.2**2 * np.moveaxis(hessian_matrix_eigvals(hessian), 0, -1)
    np.testing.assert_allclose(
        filters.filters(IMAGE[:90, :90])[3:-3, 3:-3, 15:17], expected[3:-3, 3:-3], atol=1e-3
    )


@pytest.mark.parametrize("size", [(1, 1), (7, 12), (270, 30)])
def test_filters_are_scipys_up_to_the_edges_and_for_further_bands(size):
    image = RANDOM.integers(256, size=(*size, 4), dtype=np.uint8)
    found, lab = filters.filters(image), to_lab(image[..., :3])
    light, *others = (
        ndimage.gaussian_filter(plane, 6.4, truncate=3)
        for plane in (*np.moveaxis(lab, -1, 0), image[..., 3] * 1.0)
    )
    slope = partial(ndimage.correlate1d, weights=[-0.5, 0, 0.5], mode="nearest")
    laplacian = sum(slope(slope(light, axis=axis), axis=axis) for axis in (0, 1))
    np.testing.assert_allclose(found[..., [19, 23, 24, 29]], np.dstack([light, *others]), atol=2e-3)
    np.testing.assert_allclose(found[..., 21] + found[..., 22], 6.4**2 * laplacian, atol=2e-3)
    np.testing.assert_allclose(found[..., -3:], lab, atol=2e-3)


@pytest.mark.parametrize("count", [1, 300])
def test_filters_on_crops_are_those_of_the_whole_image(count):
    places = np.vstack([[511, 512], [0, 699], RANDOM.integers(IMAGE.shape[:2], size=(300, 2))])[
        :count
    ]
    whole = filters.filters(IMAGE)[tuple(places.T)]
    np.testing.assert_allclose(filters.responses_at(IMAGE, places), whole, atol=1e-3)


def test_tiles_are_bounded_and_leave_no_seams(monkeypatch):
    monkeypatch.setattr(tiles, "_smoothed", lambda tokens: tokens)
    shapes = []

    def biased(tile):
        """Each tile adds a constant of its own, as a backbone's attention does."""
        shapes.append(tile.shape)
        return np.dstack(
            [
                mean_colours(tile),
                np.full(mean_colours(tile).shape[:2], 100.0 * (len(shapes) % 2), "f4"),
            ]
        )

    tokens = tiles.image_tokens(biased, IMAGE, (100, 117)).values()
    assert len(shapes) == 12 and set(shapes) == {(44 * PATCH, 44 * PATCH, 3)}
    monkeypatch.setattr(tiles, "_ONE_TILE", 10**6)
    at_once = tiles.image_tokens(mean_colours, IMAGE, (100, 117)).values()
    np.testing.assert_allclose(tokens[..., :3], at_once, atol=1.5)
    assert np.ptp(tokens[..., 3]) > 99
    assert max(np.abs(np.diff(tokens[..., 3], axis=axis)).max() for axis in (0, 1)) < 30


@pytest.mark.parametrize(
    ("size", "grid"),
    [((320, 480), (34, 51)), ((213, 320), (23, 34)), ((3000, 4000), (71, 95)), ((1, 1), (1, 1))],
)
def test_the_default_scale(size, grid):
    assert tiles.patch_grid(size, tiles.default_scale(size)) == grid


def test_a_scale_past_the_limit_is_refused():
    with pytest.raises(InputError, match="smaller scale"):
        tiles.patch_grid((10_000, 10_000), 1.0)


def test_tokens_change_at_the_images_outline_and_not_at_a_patchs():
    image = np.zeros((56, 112, 3), np.uint8)
    image[:, 52:] = 255
    places = np.column_stack([np.full(112, 20), np.arange(112)])
    tokens = tiles.image_tokens(mean_colours, image, (4, 8))
    found = filters.responses_at(image, places)
    basis = learn_basis([(tokens, found)])
    shares = (places + 0.5) / image.shape[:2]
    first = features_at(project(tokens, basis), shares, found)[:, 0]
    assert np.abs(np.diff(first)).argmax() == 51 and np.abs(np.diff(first)).max() > 1.5


@pytest.fixture
def own(monkeypatch):
    module = types.ModuleType("own_backbone")
    monkeypatch.setitem(sys.modules, "own_backbone", module)
    return module


def test_a_users_function_may_have_any_grid_and_must_not_change(own):
    own.tokens = lambda tile: tile[::4, ::4]
    recipe = backbones.identified(Recipe("own_backbone:tokens", "auto"))
    tokens = tiles.image_tokens(backbones.open_backbone(recipe), IMAGE, (10, 12))
    assert tokens.values().shape == (10, 12, 3)
    assert tokens.values().mean() == pytest.approx(IMAGE.mean(), abs=1)
    own.tokens = lambda tile: 255 - tile[::4, ::4]
    with pytest.raises(InputError, match="no longer gives"):
        backbones.open_backbone(recipe)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (None, "cannot be imported"),
        (lambda tile: tile[0], r"\[row, column, width\]"),
        (lambda tile: tile * np.nan, "finite"),
        (lambda tile: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_named(own, function, cause):
    if function:
        own.tokens = function
    with pytest.raises(InputError, match=cause):
        backbones.identified(Recipe("own_backbone:tokens", "auto"))


def test_other_weights_are_refused(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_text("abc" if name == "a" else "abd")
    recipe = backbones.identified(Recipe("dinov2", "auto"), tmp_path / "a")
    assert recipe.options["sha256"].startswith("ba7816bf8f01")  # FIPS 180's hash of "abc"
    with pytest.raises(InputError, match=r"not the run's.*ba7816bf8f01"):
        backbones.checked_weights(recipe, tmp_path / "b")
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    assert backbones.checked_weights(recipe, moved) == moved


@pytest.mark.parametrize("name", ["filters", "multimodal"])
@pytest.mark.parametrize("grid", [(1, 1), (3, 5)])
def test_handmade_backbones_take_any_tile(name, grid):
    backbone = backbones.open_backbone(Recipe(name, "auto"))
    tokens = tiles.image_tokens(backbone, IMAGE[:30, :50], grid).values()
    assert tokens.shape[:2] == grid and np.isfinite(tokens).all()


def test_many_wide_tokens_are_kept_small_and_near():
    mixing = RANDOM.normal(size=(3, 384)).astype("f4")
    tokens = tiles.image_tokens(lambda x: np.sin(mean_colours(x) @ mixing / 9), IMAGE, (40, 45))
    plain = tiles._smoothed(np.sin(mean_colours(resize(IMAGE, (560, 630))) @ mixing / 9))
    assert sum(part.nbytes for part in tokens) < 450_000
    assert np.abs(tokens.values() - plain).mean() < 0.03 * np.abs(plain).mean()
    basis = learn_basis([(tokens, filters.responses_at(IMAGE, np.arange(18).reshape(9, 2)))])
    expected = (tokens.values().reshape(-1, 384) - basis.token_centre) @ basis.token_axes
    np.testing.assert_allclose(project(tokens, basis).tokens[: len(expected)], expected, atol=1e-3)


class ByLightness(NamedTuple):
    def posteriors(self, features):
        is_dark = features[:, -filters.COUNT] < -0.1
        return jnp.column_stack([~is_dark, is_dark]).astype("f4")


def test_painting_spares_sure_pixels_but_misses_no_thin_line(tmp_path):
    image = np.full((150, 601, 3), 220, np.uint8)
    image[61], image[:, 300:341], image[90:, 514] = 0, 0, 0
    Image.fromarray(image).save(tmp_path / "a.png")
    file = image_file(tmp_path / "a.png")
    describer = PixelDescriber(Recipe("filters", "auto")).with_basis([file])
    painted = paint_pixels(describer, file, ByLightness())
    np.testing.assert_array_equal(painted.labels, image[..., 0] == 0)
    placed = list(filters.windows(image.shape, image.shape))
    each = filters.over_windows(
        paint_window, image, placed, ByLightness(), describer.token_grid(file)
    )
    assert sum(judged.nearest_judged.max() for _, judged in each) < 150 * 601 / 3


def test_lone_pixels_have_the_responses_that_they_have_in_their_image():
    random = np.random.default_rng(0)
    image, places = (
        random.integers(256, size=(70, 90, 3), dtype="u1"),
        random.integers(1, 69, (7, 2)),
    )
    found = filters.lone_responses(image, places)
    np.testing.assert_allclose(found, filters.responses_at(image, places), atol=1e-3)
