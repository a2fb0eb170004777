"""SF's region features (section 3.1): colour and edge histograms, Tamura texture, and shape.

SF names the four and gives no details. Here each is the root of some histograms at unit length, so
that the groups weigh alike in any kernel.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.io.images import LabImage, Plane, RGBImage, to_lab
from miml_jax.sources.regions.pooling import PartMap, Pooling, histograms, quantise, roots
from miml_jax.vision.tiles import unit

GROUPS = (147, 195, 112, 49)  # colour, edges, Tamura, shape
Binned = tuple[Int[np.ndarray, "height width"], int]  # each pixel's bin, and the number of bins


def _joint(first: Binned, second: Binned) -> Binned:
    return first[0] * second[1] + second[0], first[1] * second[1]


def _binned(values: Plane, low: float, high: float, length: int) -> Binned:
    return quantise(values, low, high, length), length


def _colour(lab: LabImage) -> list[Binned]:
    # Most colours in photographs are near grey, so the bins are narrowest there.
    a, b = (np.arcsinh(lab[..., channel] / 5) for channel in (1, 2))
    hues = _joint(_binned(a, -2.8, 2.8, 9), _binned(b, -2.8, 2.8, 11))
    chroma = _binned(np.log1p(np.hypot(lab[..., 1], lab[..., 2])), 1, 4, 4)
    return [hues, _joint(_binned(lab[..., 0], 0, 100, 12), chroma)]


def _gradient(light: Plane, scale: float) -> tuple[Plane, Plane]:
    """The gradient's strength, and its direction in half turns."""
    down, across = (ndimage.gaussian_filter(light, scale, order) for order in ((1, 0), (0, 1)))
    return scale * np.hypot(down, across), np.arctan2(down, across) / np.pi


def _edges(light: Plane) -> list[Binned]:
    """At three scales: 13 directions over the full turn, by 5 strengths."""
    gradients = [_gradient(light, scale) for scale in (0.7, 1.6, 3.5)]
    return [
        _joint(_binned((turn + 1 / 13) % 2, 0, 2, 13), _binned(np.log(strength + 1e-3), -2, 2.5, 5))
        for strength, turn in gradients
    ]


def _tamura(light: Plane) -> list[Binned]:
    """Coarseness, contrast, directionality and line-likeness around each pixel (Tamura 1978)."""
    differences = []
    for size in (1, 2, 4, 8, 16):
        mean = np.pad(ndimage.uniform_filter(light, size), size, "edge")
        low, high = (slice(start, start - 2 * size) for start in (size // 2, size // 2 + size))
        inner = slice(size, -size)
        across, down = mean[inner, high] - mean[inner, low], mean[high, inner] - mean[low, inner]
        # Large windows differ by shading alone, and would win nearly everywhere.
        differences.append(np.maximum(np.abs(across), np.abs(down)) / size**0.3)
    coarseness = np.argmax(differences, axis=0), len(differences)

    def around(values: Plane) -> Plane:
        return ndimage.uniform_filter(values, 11)

    squares = (light - around(light)) ** 2
    variance = np.maximum(around(squares), 0) + 1e-3
    kurtosis = np.maximum(around(squares**2) / variance**2, 1)
    contrast = _binned(np.log(np.sqrt(variance) / kurtosis**0.25), -1.5, 3, 8)
    strength, turn = _gradient(light, 0.8)
    cosine, sine = (around(strength * wave(2 * np.pi * turn)) for wave in (np.cos, np.sin))
    line_likeness = np.hypot(cosine, sine) / (np.abs(around(strength)) + 0.02)
    direction = _binned((np.arctan2(sine, cosine) / np.pi + 1 / 8) % 2, 0, 2, 8)
    return [
        _joint(coarseness, contrast),
        _joint(direction, _binned(line_likeness, 0, 1, 5)),
        _joint(contrast, _binned(line_likeness, 0, 1, 4)),
    ]


def _shape(parts: PartMap) -> Float[np.ndarray, "part feature"]:
    """Where a part lies on a 5 × 5 grid; and its area, height, width and compactness."""
    y, x = np.meshgrid(*((np.arange(n) + 0.5) / n for n in parts.shape), indexing="ij")
    place = histograms(parts, *_joint(_binned(y, 0, 1, 5), _binned(x, 0, 1, 5)))
    area = place.sum(axis=1)

    def mean(values: Plane) -> Float[np.ndarray, "part"]:
        return histograms(parts, np.zeros_like(parts), 1, values)[:, 0] / area

    height, width = (np.sqrt(12 * np.maximum(mean(v**2) - mean(v) ** 2, 0)) for v in (y, x))
    outline = ndimage.morphological_gradient(parts, 3) > 0
    compactness = np.minimum(3.5 / (mean(1.0 * outline) * np.sqrt(area) + 1e-6), 1)
    measures = np.stack([np.sqrt(area / parts.size), height, width, compactness], axis=1)
    soft = np.exp(-(((measures[..., None] - np.linspace(0, 1, 6)) / 0.3) ** 2))
    return unit(np.hstack([roots(place), unit(soft.reshape(len(area), -1))]))


def multimodal_pooling(image: RGBImage) -> Pooling:
    """Rows are the four `GROUPS`, each of length 1/2."""
    lab = to_lab(image)
    modes = [_colour(lab), _edges(lab[..., 0]), _tamura(lab[..., 0])]

    def pool(parts: PartMap) -> Float[np.ndarray, "part feature"]:
        counts = [np.hstack([histograms(parts, *binned) for binned in mode]) for mode in modes]
        return np.hstack([*map(roots, counts), _shape(parts)]) / 2

    return pool
