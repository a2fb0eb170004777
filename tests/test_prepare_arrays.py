"""`miml.prepare` takes arrays as it takes the same images in files."""

import numpy as np
import pytest
from PIL import Image

import miml_jax as miml
from miml_jax.sources.scenes import CLASSES, write_scenes


def patch_colours(tile):
    return tile.reshape(len(tile) // 14, 14, -1, 14, 3).mean(axis=(1, 3))


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("scenes"), count=3)
    paths = (sorted((folder / part).iterdir()) for part in ("images", "masks"))
    return [[np.asarray(Image.open(path)) for path in own] for own in paths]


def test_the_truth_of_each_sampled_pixel_is_its_masks(arrays):
    images, (first, _, last) = arrays
    masks = [first, None, np.where(last == 0, -1, last.astype(int))]
    data = miml.prepare(images, masks, list(CLASSES), instances="pixels", features=patch_colours)
    real, at = data.bags.mask, [tuple(places.T) for places in data.bags.places]
    assert (data.truth.regions[0] == first[at[0]])[real[0]].all()
    assert (data.truth.regions[1] == -1).all() and not data.truth.tags[1].any()
    assert (data.truth.regions[2] == np.where(last[at[2]] == 0, -2, masks[2][at[2]]))[real[2]].all()
    assert data.bags.groups.tokens == 3


def test_equal_grey_arrays_of_16_bits_stay_apart(arrays):
    grey = arrays[0][0][..., 0].astype(np.uint16) * 16
    data = miml.prepare([grey, grey], None, 2, instances="pixels", features="filters")
    assert len(data.names) == 2 and np.isfinite(data.bags.features).all()


@pytest.mark.parametrize("change", [lambda m: m[1:], lambda m: m + 40, lambda m: m / 2])
def test_a_mask_that_does_not_fit_is_named(arrays, change):
    with pytest.raises(miml.InputError, match="Mask 0"):
        miml.prepare(arrays[0][:1], [change(arrays[1][0])], len(CLASSES), instances="pixels")
