import numpy as np
import pytest

from miml_jax.bags import pack
from miml_jax.cost import timings
from miml_jax.cost.timings import Timings

TAG, REGION, SEGMENTATION = range(3)
WHOLE = np.linspace(10, 100, 20)


def table(rows):
    return Timings(*map(np.array, zip(*rows, strict=True)))


def work(annotator, pace=1.0, images=range(20)):
    return [(image, pace * WHOLE[image], annotator, SEGMENTATION) for image in images]


def whole(rows):
    return timings.per_image(timings.normalised(table(rows)), 20)


def test_one_annotator_keeps_their_own_seconds():
    np.testing.assert_allclose(whole(work(0)), WHOLE)


def test_nulls_zeros_and_breaks_change_nothing():
    junk = [(3, seconds, 0, SEGMENTATION) for seconds in (np.nan, 0.0, 3600.0, 900.0)]
    np.testing.assert_allclose(whole(work(0) + junk), WHOLE)
    assert timings.breaks(table(work(0) + junk)).sum() == 2


def test_slow_work_is_no_break():
    assert not timings.breaks(table(work(0) + work(1, 60.0))).any()


def test_annotators_of_different_speeds_agree_once_normalised():
    rows = work(0, 0.5, range(0, 20, 2)) + work(1, 2.0, range(1, 20, 2))
    np.testing.assert_allclose(whole(rows), WHOLE, rtol=0.15)


def test_skipping_the_hard_images_does_not_pass_for_speed():
    paces = timings.paces(table(work(0) + work(1, images=range(6))))
    # By their means, the second annotator would be 2.5 times as quick.
    assert paces.max() / paces.min() < 1.25


def test_a_region_costs_its_share_of_the_image_until_timings_say_otherwise():
    bags = pack([np.zeros((2, 1)), np.zeros((5, 1))])

    def expected(rows):
        return timings.fit_parts(table(work(0) + rows), WHOLE)(bags, np.array([40.0, 100.0]))

    np.testing.assert_allclose(expected([]).region[:, 0], [20, 20])
    assert expected([]).tag[0] == 3
    regions = [(image, 0.1 * WHOLE[image], 0, REGION) for image in range(20)] * 5
    timed = expected(regions + [(0, 6.0, 0, TAG)] * 100)
    np.testing.assert_allclose(timed.region[:, 0], [4, 10], rtol=0.04)
    assert timed.tag[0] == pytest.approx(6, rel=0.02)
