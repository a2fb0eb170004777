"""Generated bags of many related classes, at any size."""

import numpy as np

from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, Annotations, Bags

_FAMILY = 7  # classes that look alike
_LOOKS = 3  # Gaussians that make up a class
_CLUTTER = 0.2  # the share of instances that show no class


def generate_bags(
    count: int,
    classes: int = 98,
    regions: int = 10,
    features: int = 32,
    noise: float = 1.2,
    seed: int = 0,
) -> tuple[Bags, Annotations]:
    """`count` bags with their true tags and region labels. The seed leaves the classes alone.

    Classes come in families that look alike. A bag draws three classes, the second of them from
    the first one's usual company, and fills its regions with those and with clutter.
    """
    world, random = np.random.default_rng(classes), np.random.default_rng([classes, seed])
    kinds = classes + max(1, classes // _FAMILY)  # the last ones are clutter
    families = np.minimum(np.arange(kinds), classes) // _FAMILY + np.arange(kinds).clip(classes)
    families = np.unique(families, return_inverse=True)[1]
    centres = (
        world.normal(size=(kinds, 1, features))[families]
        + 0.6 * world.normal(size=(kinds, 1, features))
        + 0.5 * world.normal(size=(kinds, _LOOKS, features))
    ).astype(np.float32)
    company = world.integers(classes, size=(classes, 3))

    drawn = random.integers(classes, size=(count, 3))
    drawn[:, 1] = company[drawn[:, 0], random.integers(3, size=count)]
    shown = np.take_along_axis(drawn, random.integers(3, size=(count, regions)), axis=1)
    clutter = random.random(shown.shape) < _CLUTTER
    shown[clutter] = random.integers(classes, kinds, size=clutter.sum())
    points = centres[shown, random.integers(_LOOKS, size=shown.shape)]
    points += np.float32(noise) * random.standard_normal(points.shape, np.float32)

    tags = np.full((count, kinds), ABSENT, np.int8)
    np.put_along_axis(tags, shown, PRESENT, axis=1)
    bags = Bags(points, np.ones(shown.shape, bool), np.full(shown.shape, 1 / regions, np.float32))
    return bags, Annotations(tags[:, :classes], np.where(clutter, NO_CLASS, shown).astype(np.int32))
