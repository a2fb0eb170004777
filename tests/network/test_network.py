"""The network's pure functions, against SciPy and against each other."""

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from scipy import ndimage, special

import miml_jax
from miml_jax import InputError, network
from miml_jax.network import layers
from miml_jax.network.model import Model, judge
from miml_jax.vision import network_windows as windows
from tests.networks import random_network

RANDOM = np.random.default_rng(0)
apply = jax.jit(network.apply)


def test_cells_and_pixels_are_the_same_numbers():
    pixels = RANDOM.normal(size=(2, 8, 12, 3)).astype("f4")
    cells = layers.by_cell(pixels, 4)
    np.testing.assert_array_equal(layers.by_pixel(cells, pixels.shape), pixels)
    numbers, first = windows.pixel_numbers(8, 12, 4), layers.by_cell(pixels[:1], 4)
    np.testing.assert_array_equal(np.reshape(first, (3, -1)).T[numbers], pixels[0])


def test_the_loss_is_cross_entropy_and_dice_of_what_is_known():
    own, images = random_network(3), RANDOM.integers(256, size=(2, 16, 16, 3))
    labels, weights = RANDOM.integers(2, size=(2, 16, 16, 2)), RANDOM.random((2, 16, 16, 2))
    weights[0, :5] = 0
    odds = special.softmax(np.asarray(apply(own, images), float), axis=-1)
    targets = np.sum(np.eye(3)[labels] * weights[..., None], axis=-2)
    known = targets.sum(axis=-1, keepdims=True)
    dice = 2 * np.sum(targets * odds, (0, 1, 2)) / np.sum(targets + known * odds, (0, 1, 2))
    expected = -np.sum(targets * np.log(odds)) / known.sum() + np.mean(1 - dice[:2])
    found = jax.jit(network.loss)(own, network.Batch(images, labels, weights))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.slow
def test_a_step_on_two_devices_is_that_on_one():
    state, shape = network.start_training(random_network(2)), (4, 16, 16)
    labels = RANDOM.integers(2, size=(*shape, 1))
    batch = network.Batch(RANDOM.random((*shape, 3)) * 255, labels, np.ones(labels.shape))
    spread = jax.device_put(batch, NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec("x")))
    one, two = (jax.jit(network.train_step)(state, own)[0].network for own in (batch, spread))
    assert not np.allclose(one.weights.up1.matrix, state.network.weights.up1.matrix, atol=1e-4)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=2e-3), one, two)


def test_windows_leave_no_seam(monkeypatch):
    monkeypatch.setattr(windows, "_SIDE", 0)
    own, planes = random_network(2, token_width=5), RANDOM.integers(256, size=(20, 650, 3))
    scene = windows.Scene(planes, RANDOM.normal(size=(3, 70, 5)), (0, 0), (20, 650))
    tokens = windows.tokens_in(scene, (0, 0), (32, 672), 2)
    whole = apply(own, windows.cut(planes, (0, 0), (32, 672), "edge")[None], tokens[None])[0]
    kept = []
    for window in windows.windows(own, scene):
        found = np.asarray(windows.window_outputs(own, scene, window)).T
        found = found[windows.pixel_numbers(32, window[1].length, 2)]
        kept.append(found[:20, np.subtract(window[1].kept, window[1].start)])
    assert len(kept) > 3
    np.testing.assert_allclose(np.hstack(kept), whole[:20, :650], atol=1e-4)


def test_tokens_are_bilinear_at_the_middles_of_their_cells():
    scene = windows.Scene(None, RANDOM.normal(size=(5, 7, 1)), (3, 0), (50, 60))
    rows, columns = (np.arange(4) * 8 + 4 + 11 - 3) / 10, (np.arange(6) * 8 + 4 + 20) * 7 / 60
    places = np.meshgrid(rows - 0.5, columns - 0.5, indexing="ij")
    expected = ndimage.map_coordinates(scene.tokens[..., 0], places, order=1, mode="nearest")
    found = windows.tokens_in(scene, (11, 20), (32, 48), 2)
    np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


def test_a_whole_image_is_judged_as_single_pixels_are():
    outputs, seen = RANDOM.normal(size=(6, 50)).astype("f4"), np.array([1, 0, 1, 1], bool)
    posteriors, labels = judge(outputs, seen)
    np.testing.assert_allclose(posteriors.T, Model(None, seen, None).posteriors(outputs.T), 1e-5)
    np.testing.assert_array_equal(labels, miml_jax.labels(posteriors.T))


def test_images_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="multiple of 16"):
        network.apply(random_network(2), np.zeros((1, 20, 16, 3)))
    with pytest.raises(InputError, match="takes tokens"):
        network.apply(random_network(2, token_width=5), np.zeros((1, 16, 16, 3)))
