import jax
import numpy as np
import pytest

from miml_jax.numerics import devices
from miml_jax.sources.workers import each_image


def weigh(item, shared, power):
    return {"sum": (item["x"] ** power).sum() * shared, "count": item["count"] + 1}


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("classes", [1, 4, 7])
def test_any_number_of_classes_on_any_number_of_devices(monkeypatch, count, classes):
    chosen = jax.local_devices()[:count]
    assert len(chosen) == count
    monkeypatch.setattr(jax, "local_devices", lambda: chosen)
    x = np.arange(3.0 * classes, dtype=np.float32).reshape(classes, 3)
    result = devices.map_classes(weigh, {"x": x, "count": np.arange(classes)}, 0.5, power=2)
    np.testing.assert_array_equal(result["sum"], (x**2).sum(axis=1) / 2)
    np.testing.assert_array_equal(result["count"], np.arange(classes) + 1)


def test_images_are_dealt_among_the_devices(every_device):
    found = each_image(lambda name: jax.numpy.ones(1).device, ".", list("abcd"))
    assert list(found) == 2 * jax.local_devices()
