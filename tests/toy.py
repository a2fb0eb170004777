"""Small generated bags with known answers, in a few shared shapes so that little is compiled."""

import numpy as np

from miml_jax.bags import UNLABELLED, pack, tagged
from miml_jax.pixels import FeatureGroups, PixelBags, PixelTruth


def blobs(count=24, regions=4, classes=3, seed=0, noise=0.5, width=6):
    """Bags that each show one or two classes, and their complete annotations."""
    centres = 2 * np.random.default_rng(99).normal(size=(classes, width))
    random = np.random.default_rng(seed)
    shown = np.stack([np.arange(count) % classes, random.integers(classes, size=count)], axis=1)
    labels = shown[:, np.arange(regions) % 2]
    bags = pack(centres[labels] + noise * random.normal(size=(count, regions, width)))
    truth = tagged(bags, shown.tolist(), classes)
    return bags, truth._replace(regions=labels.astype(np.int32))


def tags_only(truth):
    return truth._replace(regions=np.full_like(truth.regions, UNLABELLED))


def accuracy(model, bags, truth):
    return np.mean(np.argmax(model.posteriors(bags.features), axis=-1) == truth.regions)


def two_classes(count=40, seed=0):
    """An RBF Gram matrix of overlapping classes, and their signs."""
    random = np.random.default_rng(seed)
    signs = np.where(np.arange(count) % 2, 1.0, -1.0).astype(np.float32)
    points = random.normal(size=(count, 3)) + 0.6 * signs[:, None]
    gram = np.exp(-0.4 * np.sum((points[:, None] - points) ** 2, axis=-1))
    return gram.astype(np.float32), signs


def pixel_blobs():
    """Each image shows two of three common classes. The fourth class has 2% of the pixels."""
    random, places = np.random.default_rng(0), np.stack(np.divmod(np.arange(64), 8), axis=1)
    labels = (np.arange(12)[:, None] + np.arange(64) // 32) % 3
    regions = labels[:, ::16].copy()
    labels[random.random(labels.shape) < 0.02] = 3
    features = (np.eye(4, 6)[labels] + 0.12 * random.normal(size=(12, 64, 6))).astype(np.float32)
    bags = PixelBags(
        *pack(features),
        np.tile(places, (12, 1, 1)),
        pack(features.reshape(12, 4, 16, 6).mean(axis=2)),
        np.tile(np.arange(64)[:, None] // 16, (12, 1, 1)),
        random.random(12),
        FeatureGroups(4, 2),
        np.full((12, 2), 8),
    )
    return bags, PixelTruth(tagged(bags, labels.tolist(), 4).tags, labels, regions, np.ones(12))
