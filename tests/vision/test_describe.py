import numpy as np
import pytest
from scipy import ndimage, signal
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from miml_jax.bags import NO_CLASS
from miml_jax.io.dataset import Recipe
from miml_jax.sources.regions import grouping, multimodal, textons
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.regions.paint import paint
from miml_jax.sources.regions.pooling import histograms, patch_pooling
from miml_jax.sources.scenes import CLASSES, draw_scene
from miml_jax.vision.overlays import overlay
from miml_jax.vision.tiles import unit

IMAGE, LABELS = draw_scene(6)


@pytest.fixture(scope="module")
def describe():
    arrays = {"textons": textons.learn_dictionary([IMAGE])}
    return lambda features="textons", kind="auto": Describer(Recipe(features, kind, {}, arrays))


@pytest.mark.parametrize(("kind", "count"), [("auto", 10), ("ncuts", 10), ("multi", 20)])
def test_regions_cover_the_image_and_follow_its_things(describe, kind, count):
    found = describe("multimodal", kind)(IMAGE)
    assert found.features.shape == (count, sum(multimodal.GROUPS))
    groups = np.split(found.features, np.cumsum(multimodal.GROUPS)[:-1], axis=1)
    np.testing.assert_allclose([np.linalg.norm(group, axis=1) for group in groups], 0.5, 1e-5)
    np.testing.assert_allclose(
        found.areas * found.region_map.size, np.bincount(found.region_map.ravel()), 1e-5
    )
    np.testing.assert_array_equal(found.parents[:, found.fine_map], found.region_map)
    assert histograms(found.region_map[0], LABELS, 8).max(axis=1).sum() > 0.88 * LABELS.size


def test_true_regions_leave_out_the_void(describe):
    found = describe(kind="truth")(IMAGE, np.where(LABELS == 0, -1, LABELS))
    expected = np.unique(LABELS, return_inverse=True)[1].reshape(LABELS.shape) - 1
    np.testing.assert_array_equal(found.region_map[0], expected)
    assert found.features.shape == (expected.max() + 1, 540)
    assert len(describe(kind="truth")(IMAGE).areas) == 10


@pytest.mark.parametrize("features", ["textons", "multimodal"])
@pytest.mark.parametrize("size", [(1, 1), (32, 32), (33, 47), (20, 6000)])
def test_one_colour_images_of_any_size(describe, features, size):
    found = describe(features, "multi")(np.full((*size, 3), 90, np.uint8))
    np.testing.assert_allclose(np.linalg.norm(found.features, axis=1), 1, 1e-4)
    labels = paint(found, lambda x: np.tile([0.2, 0.8], (len(x), 1)), size)
    np.testing.assert_array_equal(labels, np.ones(size))


def test_ward_is_scikit_learns():
    cues = np.random.default_rng(0).normal(size=(48, 5))
    touching = grouping.neighbours(np.arange(48).reshape(6, 8))
    expected = AgglomerativeClustering(7, connectivity=touching).fit_predict(cues)
    assert adjusted_rand_score(expected, grouping.ward(cues, np.ones(48), touching, 7)) == 1


def test_normalised_cuts_find_planted_parts():
    planted = np.repeat([0, 1, 2], [8, 24, 16])
    cues = planted[:, None] + np.random.default_rng(0).normal(0, 0.02, (48, 2))
    found = grouping.normalised_cuts(cues, grouping.neighbours(np.arange(48).reshape(12, 4)), 3)
    assert adjusted_rand_score(planted, found) == 1


def test_filter_responses_are_convolutions():
    light = IMAGE[40:91, 20:83, 1].astype(np.float32)
    padded = np.pad(light, 24, "symmetric")
    direct = np.stack(
        [signal.fftconvolve(padded, f, "valid")[::2, ::2] for f in textons.filter_bank()], -1
    )
    assert direct.shape[-1] == 38
    np.testing.assert_allclose(unit(textons.responses(light)), unit(direct), atol=2e-3)


def test_patch_pooling_is_the_mean_of_interpolated_tokens():
    tokens = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    dense = ndimage.zoom(tokens, (40, 40, 1), order=1, mode="nearest", grid_mode=True)
    parts = np.unique(LABELS, return_inverse=True)[1].reshape(LABELS.shape) - 1
    expected = [dense[parts == part].mean(axis=0) for part in range(parts.max() + 1)]
    np.testing.assert_allclose(patch_pooling(tokens)(parts), unit(np.array(expected)), atol=1e-4)


def test_masks_are_finer_than_regions(describe):
    found, shapes = describe()(IMAGE), set()
    coarse = histograms(found.region_map[0], LABELS, 8)
    fine = histograms(found.fine_map, LABELS, 8)
    features, counts = np.vstack([found.features, found.fine_features]), np.vstack([coarse, fine])

    def oracle(rows):
        shapes.add(rows.shape)
        nearest = counts[(rows @ features.T).argmax(axis=1)]
        return nearest / nearest.sum(axis=1, keepdims=True)

    labels = paint(found, oracle, (360, 480))
    assert (labels[1::3, 1::3] == LABELS).sum() > coarse.max(axis=1).sum()
    assert len(shapes) == 1


def test_patches_show_what_superpixels_miss(describe):
    found = describe()(IMAGE)
    patches = np.zeros((6, 8, 540), np.int8)
    patches[..., 0], patches[2:4, 3:5, :2] = 127, (0, 127)

    def posteriors(rows):
        return np.where(rows[:, :2].max(axis=1, keepdims=True) == 1, rows[:, :2], 0.5)

    labels = paint(found._replace(patches=patches), posteriors, IMAGE)
    assert labels[45:75, 65:95].all()
    assert not labels[:35].any()


def test_no_class_is_left_unpainted(describe):
    labels = paint(describe()(IMAGE), lambda x: np.full((len(x), 2), 0.1), IMAGE)
    assert (labels == NO_CLASS).all()
    assert np.abs(overlay(IMAGE, labels, np.eye(3, dtype=np.uint8)) - 1.0 * IMAGE).max() <= 1


def test_scenes_are_seeded_and_show_every_class():
    shown = [set(draw_scene(index)[1].ravel().tolist()) for index in range(8)]
    assert set.union(*shown) == set(range(len(CLASSES)))
    assert all(2 <= len(classes) <= 5 for classes in shown)
    np.testing.assert_array_equal(draw_scene(6)[0], IMAGE)
    assert (draw_scene(6, seed=1)[0] != IMAGE).any()
