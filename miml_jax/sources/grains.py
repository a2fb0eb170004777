"""Generated images of grains that touch, with their label images, to try counting on."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from miml_jax.io.images import LabelMap

SIZE = (120, 160)
_TRIES = 40  # to place a grain


def _grains(random: np.random.Generator) -> LabelMap:
    numbers, places = np.zeros(SIZE, np.uint16), np.moveaxis(np.indices(SIZE), 0, -1)
    for _ in range(_TRIES):
        angle, radii = random.uniform(0, np.pi), random.uniform(6, 11, 2)
        turn = np.array([(np.cos(angle), -np.sin(angle)), (np.sin(angle), np.cos(angle))])
        own = np.sum(((places - random.uniform(0, SIZE)) @ turn / radii) ** 2, axis=-1) < 1
        if np.mean(numbers[own] > 0) < 0.15:
            numbers[own & (numbers == 0)] = numbers.max() + 1
    return numbers


def write_grains(folder: Path, count: int = 8, seed: int = 0) -> None:
    """`images/`, `objects/`, `classes.txt`, and `test.txt` with a quarter of the images."""
    random = np.random.default_rng(seed)
    for part in ("images", "objects"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        numbers = _grains(random)
        is_core = ndimage.minimum_filter(numbers, 3) == ndimage.maximum_filter(numbers, 3)
        tones = np.append(50, random.uniform(150, 210, numbers.max()))[numbers]
        grey = ndimage.gaussian_filter(np.where(is_core, tones, 0.5 * tones + 25), 0.8)
        image = Image.fromarray((grey + random.normal(0, 5, SIZE)).clip(0, 255).astype(np.uint8))
        image.save(folder / f"images/{index:02}.png")
        Image.fromarray(numbers).save(folder / f"objects/{index:02}.png")
    (folder / "classes.txt").write_text("background\ngrain\n")
    (folder / "test.txt").write_text("".join(f"{index:02}\n" for index in range(0, count, 4)))
