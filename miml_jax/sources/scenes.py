"""Generated landscapes with true masks, for the demo and the tests."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw
from scipy import ndimage

from miml_jax.io.images import LabelMap, Plane, RGBImage
from miml_jax.io.masks import write_mask
from miml_jax.io.spreadsheet import write_csv

CLASSES = {
    "sky": (110, 180, 245),
    "grass": (130, 205, 70),
    "water": (30, 90, 200),
    "road": (120, 110, 135),
    "tree": (15, 115, 65),
    "house": (225, 85, 60),
    "sheep": (250, 225, 130),
    "boat": (200, 80, 200),
}
FINE_CLASSES = CLASSES | {"pole": (255, 140, 0), "buoy": (255, 40, 130)}  # thin, and small
HEIGHT, WIDTH = 120, 160
_FINE = 2  # scenes are drawn this much larger, and scaled down for soft outlines
_Y, _X = np.mgrid[: HEIGHT * _FINE, : WIDTH * _FINE].astype(np.float32) / _FINE
Colour = tuple[int, int, int]


class _Scene:
    """An image and its mask, painted from the back to the front."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.image = np.zeros((*_Y.shape, 3), np.float32)
        self.labels = np.zeros(_Y.shape, np.int16)

    def noise(self, down: float, across: float) -> Plane:
        """Smooth noise whose grain is about this many pixels high and wide."""
        grid = self.random.normal(size=(int(HEIGHT / down) + 2, int(WIDTH / across) + 2))
        image = Image.fromarray(grid.astype(np.float32))
        return np.asarray(image.resize(_Y.shape[::-1], Image.Resampling.BICUBIC))

    def between(self, first: Colour, second: Colour) -> Float[np.ndarray, "3"]:
        mix = self.random.uniform()
        return mix * np.array(first) + (1 - mix) * np.array(second) + self.random.normal(0, 4, 3)

    def fill(
        self,
        name: str,
        where: Bool[np.ndarray, "height width"],
        colour: Colour | Float[np.ndarray, "3"],
        shade: Plane = 0 * _Y,
    ) -> None:
        self.image[where] = np.asarray(colour) + shade[where][:, None]
        self.labels[where] = list(FINE_CLASSES).index(name)

    def ridge(self, level: float, sway: float) -> Bool[np.ndarray, "height width"]:
        """Everything below a gently rolling line."""
        return level + sway * self.noise(HEIGHT, 70)[0] < _Y


def _polygon(
    x: float, y: float, size: float, *corners: tuple[float, float]
) -> Bool[np.ndarray, "height width"]:
    """`corners` are in units of `size`, rightwards and upwards from the foot at `x, y`."""
    image = Image.new("1", _Y.shape[::-1])
    points = [((x + u * size) * _FINE, (y - v * abs(size)) * _FINE) for u, v in corners]
    ImageDraw.Draw(image).polygon(points, fill=1)
    return np.asarray(image)


def _box(x: float, y: float, size: float, *sides: float) -> Bool[np.ndarray, "height width"]:
    left, right, low, high = sides
    return _polygon(x, y, size, (left, low), (right, low), (right, high), (left, high))


def _oval(x: float, y: float, across: float, down: float) -> Plane:
    """Under 1 inside the oval."""
    return np.hypot((_X - x) / across, (_Y - y) / down)


def _sky(scene: _Scene) -> None:
    zenith = scene.between((70, 135, 220), (150, 175, 205))
    haze = scene.between((195, 222, 245), (245, 215, 190))
    depth = np.clip(_Y / 75, 0, 1)[..., None]
    clouds = scene.noise(14, 45) + 0.35 * scene.noise(5, 12) - scene.random.uniform(0.2, 1.3)
    cover = np.clip(clouds, 0, 0.85)[..., None]
    scene.image[:] = (zenith + (haze - zenith) * depth) * (1 - cover) + 248 * cover


def _grass(scene: _Scene, level: float) -> None:
    shade = 5 * scene.noise(12, 40) + scene.random.uniform(3, 9) * scene.noise(2.5, 0.9)
    where = scene.ridge(level, 4)
    scene.fill("grass", where, scene.between((70, 140, 60), (155, 170, 75)), shade)
    flowers = where & (scene.noise(1.6, 1.6) > scene.random.uniform(2.1, 3.6))
    scene.fill("grass", flowers, scene.between((250, 245, 235), (250, 210, 70)))


def _water(scene: _Scene, level: float) -> None:
    shade = scene.random.uniform(4, 11) * scene.noise(1.3, 11) - 0.35 * (_Y - level)
    scene.fill(
        "water", scene.ridge(level, 1), scene.between((55, 115, 175), (115, 165, 185)), shade
    )


def _road(scene: _Scene, level: float) -> None:
    middle = level + 15 + scene.random.uniform(-0.1, 0.1) * (_X - WIDTH / 2)
    shade = 5 * scene.noise(0.8, 0.8) + 3 * scene.noise(15, 25)
    scene.fill("road", abs(_Y - middle) < 14, scene.between((90, 92, 102), (165, 152, 140)), shade)
    if scene.random.uniform() < 0.7:
        scene.fill("road", (abs(_Y - middle) < 0.8) & (_X % 26 < 13), (235, 230, 210))


def _tree(scene: _Scene, x: float, y: float) -> None:
    size = scene.random.uniform(20, 29)
    scene.fill("tree", _box(x, y, size, -0.12, 0.12, 0, 1), (95, 68, 48), 8 * scene.noise(6, 1))
    crown = _oval(x, y - 1.4 * size, size * scene.random.uniform(0.75, 1.1), size)
    leaves = scene.between((35, 95, 55), (100, 130, 50))
    shade = 13 * scene.noise(2.2, 2.2) - 0.45 * (_Y - y + 1.4 * size) + 0.2 * (_X - x)
    scene.fill("tree", crown + 0.07 * scene.noise(5, 5) < 1, leaves, shade)


def _house(scene: _Scene, x: float, y: float) -> None:
    size = scene.random.uniform(20, 28)
    courses = -14.0 * (_Y % 4 < 0.8) + 3 * scene.noise(2, 4)
    walls = scene.between((185, 100, 75), (238, 220, 190))
    scene.fill("house", _box(x, y, size, -1, 1, 0, 1.1), walls, courses)
    roof = _polygon(x, y, size, (-1.15, 1.1), (1.15, 1.1), (0.7, 1.75), (-0.7, 1.75))
    scene.fill("house", roof, scene.between((160, 65, 50), (95, 80, 90)), -16.0 * (_X % 4 < 1))
    scene.fill("house", _box(x, y, size, -0.17, 0.17, 0, 0.7), (85, 58, 45))
    for left in (-0.78, 0.38):
        scene.fill("house", _box(x, y, size, left, left + 0.4, 0.4, 0.85), (245, 240, 230))
        scene.fill("house", _box(x, y, size, left + 0.06, left + 0.34, 0.46, 0.79), (70, 100, 135))


def _sheep(scene: _Scene, x: float, y: float) -> None:
    size, facing = scene.random.uniform(14, 20), scene.random.choice([-1, 1])
    dark = scene.between((45, 40, 42), (95, 78, 68))
    for leg in (-0.6, -0.35, 0.3, 0.55):
        scene.fill("sheep", _box(x, y, size, leg - 0.05, leg + 0.05, 0, 0.5), dark)
    fleece = _oval(x, y - 0.9 * size, size, 0.65 * size) + 0.05 * scene.noise(3, 3) < 1
    shade = 8 * scene.noise(1.8, 1.8) - 1.1 * (_Y - y + 0.9 * size)
    scene.fill("sheep", fleece, scene.between((238, 236, 230), (200, 188, 165)), shade)
    head = x + facing * size
    scene.fill("sheep", _oval(head, y - 1.15 * size, 0.3 * size, 0.22 * size) < 1, dark)
    ear = _oval(head - 0.25 * facing * size, y - 1.35 * size, 0.16 * size, 0.07 * size)
    scene.fill("sheep", ear < 1, dark)


def _boat(scene: _Scene, x: float, y: float) -> None:
    size = scene.random.uniform(22, 30) * scene.random.choice([-1, 1])
    hull = _polygon(x, y, size, (-0.8, 0), (0.7, 0), (1.15, 0.45), (-1, 0.45))
    scene.fill("boat", hull, scene.between((195, 55, 50), (110, 65, 60)), -18.0 * (_Y % 3 < 0.7))
    scene.fill("boat", _box(x, y, size, -0.04, 0.04, 0.45, 2), (80, 60, 50))
    cloth, seams = scene.between((248, 246, 240), (245, 205, 140)), -14.0 * (_Y % 7 < 1)
    scene.fill("boat", _polygon(x, y, size, (-0.05, 0.52), (-0.95, 0.52), (-0.05, 2)), cloth, seams)
    scene.fill("boat", _polygon(x, y, size, (0.05, 0.52), (0.95, 0.52), (0.05, 1.75)), cloth, seams)


def _pole(scene: _Scene, x: float, y: float) -> None:
    """Two pixels wide, with a crossbar."""
    height, wood = scene.random.uniform(45, 70), scene.between((50, 42, 40), (85, 70, 60))
    post = (abs(_X - x) < 1) & (y - height < _Y) & (y > _Y)
    scene.fill("pole", post | (abs(_X - x) < 7) & (abs(_Y - y + height - 5) < 1), wood)


def _buoys(scene: _Scene) -> None:
    """Five or six pixels across, on the water."""
    water = np.flatnonzero(scene.labels == list(CLASSES).index("water"))
    for place in scene.random.choice(water, 3 if len(water) else 0):
        x, y, radius = _X.flat[place], _Y.flat[place], scene.random.uniform(2.4, 3.2)
        scene.fill(
            "buoy", _oval(x, y, radius, radius) < 1, scene.between((250, 120, 30), (250, 170, 30))
        )


_Thing = Callable[[_Scene, float, float], None]
# The foreground and the things in each kind of scene. Kinds take turns, so that even a few scenes
# show every class.
_KINDS: tuple[tuple[str, tuple[_Thing, ...]], ...] = (
    ("", (_sheep,)),
    ("sea", (_boat,)),
    ("road", (_house,)),
    ("", (_tree, _sheep)),
    ("lake", (_tree, _boat)),
    ("road", (_tree,)),
    ("", (_house, _sheep)),
    ("lake", ()),
    ("road", (_house, _tree)),
    ("lake", (_house, _boat)),
    ("", (_tree,)),
)


def draw_scene(index: int, seed: int = 0, fine: bool = False) -> tuple[RGBImage, LabelMap]:
    """A 160 × 120 image of two to five `CLASSES`, and its mask.

    With `fine`, it also has poles or buoys.
    """
    random = np.random.default_rng([seed, index])
    scene, (front, things) = _Scene(random), _KINDS[index % len(_KINDS)]
    _sky(scene)
    horizon, shore = random.uniform(36, 56), random.uniform(78, 88)
    if random.uniform() < 0.35 and front in ("", "sea"):
        horizon = -20  # the camera looks down
    if front != "sea":
        _grass(scene, horizon)
    if front in ("sea", "lake"):
        _water(scene, horizon if front == "sea" else shore)
    if front == "road":
        _road(scene, shore + 3)
    places = list(random.permutation([30, 80, 130]) + random.uniform(-8, 8, 3))
    extra = things[-1:] if random.uniform() < 0.5 else ()
    for thing in (*things, *extra):
        foot = (
            random.uniform(96, 114) if thing in (_sheep, _boat) else shore - random.uniform(4, 10)
        )
        thing(scene, places.pop(), foot)
    if fine:
        _buoys(scene)
        for x in random.uniform(8, WIDTH - 8, 0 if front == "sea" else 2):
            _pole(scene, x, shore - random.uniform(2, 6))
    light = random.uniform(0.85, 1.08) * (1 + random.normal(0, 0.03, 3))
    image = ndimage.uniform_filter(scene.image, (_FINE, _FINE, 1))[1::_FINE, 1::_FINE] * light
    image += random.normal(0, 1.5, image.shape)
    return image.clip(0, 255).astype(np.uint8), scene.labels[1::_FINE, 1::_FINE]


def write_scenes(folder: str | Path, count: int = 60, seed: int = 0, fine: bool = False) -> None:
    """Writes images/, masks/, classes.csv, and test.txt, which lists the last third."""
    classes = FINE_CLASSES if fine else CLASSES
    folder, colours = Path(folder), np.array(list(classes.values()), np.uint8)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    names = [f"scene_{index:03}.png" for index in range(count)]
    for index, name in enumerate(names):
        image, labels = draw_scene(index, seed, fine)
        Image.fromarray(image).save(folder / "images" / name)
        write_mask(folder / "masks" / name, labels, colours)
    rows = [(name, *colour) for name, colour in classes.items()]
    write_csv(folder / "classes.csv", ("class", "r", "g", "b"), rows)
    test = names[count - count // 3 :]
    (folder / "test.txt").write_text("".join(f"{name}\n" for name in test), encoding="utf-8")
