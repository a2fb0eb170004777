import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from miml_jax.bags import NO_CLASS, labels, noisy_or, pack, tagged
from miml_jax.errors import InputError
from miml_jax.numerics import arrays


@pytest.mark.parametrize(
    ("second", "cause"),
    [([[np.nan, 1]], "NaN"), ([[1e60, 1]], "float32"), ([[1, 2, 3]], "3 features"), ([], "shape")],
)
def test_a_bad_bag_is_refused_by_name(second, cause):
    with pytest.raises(InputError, match=f"'b.jpg'.*{cause}"):
        pack([[[0, 1]], second], names=["a.jpg", "b.jpg"])


def test_a_tag_outside_the_classes_is_refused():
    with pytest.raises(InputError, match="classes are 0 to 1"):
        tagged(pack([[[0.0]]]), [[2]], 2)


def test_noisy_or_leaves_out_padding():
    posteriors = np.array([[0.5, 0.1], [0.5, 0.2], [1.0, 1.0]])
    np.testing.assert_allclose(noisy_or(posteriors, np.array([1, 1, 0], bool)), [0.75, 0.28], 1e-5)


def test_labels_agree_with_posteriors():
    assert labels(np.array([[0.3, 0.6], [0.2, 0.1]])).tolist() == [1, NO_CLASS]


@given(st.integers(0, 10**6))
def test_capacity_is_enough_and_not_wasteful(count):
    assert count <= arrays.capacity(count) <= max(2 * count, 16)


@pytest.mark.parametrize("size", [1, 4, 11, 20])
def test_blocks_give_what_one_call_gives(size):
    rows = np.arange(22.0).reshape(11, 2)
    np.testing.assert_array_equal(arrays.map_blocks(lambda x: x.sum(1), rows, size), rows.sum(1))


@pytest.mark.parametrize(
    "areas", [[[0, 0], [1]], [[1], [1, 1]], [[1, 1]], [[1, -1], [1]], [[1, np.nan], [1]]]
)
def test_areas_that_are_zero_or_misaligned_are_refused(areas):
    with pytest.raises(InputError, match="area"):
        pack([[[0], [1]], [[2]]], areas)


def test_a_sample_does_not_fall_in_step_with_the_bags():
    indices, real = arrays.spread_sample(np.ones(1024 * 10, bool), 1024)
    assert real.all() and len(set(indices.tolist())) == 1024
    assert np.bincount(indices % 10).min() > 70
