"""What the values in a folder of masks stand for. It is decided once, from all of them."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Shaped

from miml_jax.errors import InputError
from miml_jax.io import tiff
from miml_jax.io.classes import Classes, is_background, with_background
from miml_jax.io.images import open_image, upright_array
from miml_jax.io.tiff_values import gaps_in, stored_values

VOID = -1  # in label maps; files have 255
CLEAR, BLACK, WHITE = -1, 0, 0xFFFFFF  # as colours
_GREY, _VOC_BORDER = 0x010101, 0xE0E0C0
_NO_COLOUR = -2
_INVERTING = [255 - index for index in range(256) for _ in range(3)]  # a palette
_MOST_SHADES = 4096  # in one mask


class Shade(NamedTuple):
    """One value in a mask, in both of the ways that it could be meant."""

    storage: str  # "palette", "grey" or "colour"
    number: int | None  # None for a colour that is not grey
    colour: int


def colour_codes(colours: Shaped[np.ndarray, "*batch channel"]) -> Int[np.ndarray, "*batch"]:
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def _grey(value: float) -> Shade:
    number = int(value) if float(value).is_integer() else CLEAR
    colour = number * _GREY if 0 <= number < 256 else WHITE if number == 65535 else _NO_COLOUR
    return Shade("grey", number, CLEAR if number == CLEAR else colour)


def _coloured(code: int) -> Shade:
    return Shade(
        "colour", CLEAR if code == CLEAR else None if code % _GREY else code // _GREY, code
    )


def has_inverting_table(path: str | Path) -> bool:
    """Whether viewers show its 0 as white, and its greatest value as black."""
    with contextlib.suppress(InputError):
        if tiff.is_tiff(path):
            return tiff.layout(path).is_inverted
        with open_image(path) as image:
            return image.mode == "P" and image.getpalette() == _INVERTING
    return False


def _tiff_values(path: str | Path, part: tiff.Part) -> Shaped[np.ndarray, "height width ..."]:
    """What is marked as no data is CLEAR. In 8 bits, 0 is often so marked, and is a class."""
    if part.bands not in (1, 3, 4):
        raise InputError(f"{path} has {part.bands} bands, but a mask has indices or colours.")
    values = stored_values(path)
    if values.dtype.itemsize > 1 and (gaps := gaps_in(values, part.layout.no_data)).any():
        values = np.where(gaps, np.float32(CLEAR), values)
    return values[..., 0] if part.bands == 1 else values


def read_shades(
    path: str | Path, most: int = _MOST_SHADES
) -> tuple[Int[np.ndarray, "height width"], list[Shade]]:
    """Each pixel's place in a list of the shades that the mask uses."""
    palette, is_inverted = None, has_inverting_table(path)
    if tiff.is_tiff(path) and (not (part := tiff.part(path)).needs_converting or is_inverted):
        values = _tiff_values(path, part)
    else:
        with open_image(path) as image:
            if image.mode == "P" and not is_inverted:
                entries = image.getpalette() or []
                palette = colour_codes(np.reshape([*entries, *[0] * 768][:768], (256, 3)))
                # A palette of nothing, or of 0, 1, 2…, is only there to hold indices.
                is_blank = not palette.any() and len(entries) > 3
                palette[:] = (
                    _NO_COLOUR if is_blank or (palette[:2] == (0, _GREY)).all() else palette
                )
            values = upright_array(image, None if len(image.getbands()) == 1 else "RGBA")
    if (is_binary := values.dtype == bool) or values.ndim == 2:
        codes = values.view(np.uint8) > 0 if is_binary else values
    else:
        codes = np.where((values[..., 3:] > 0).all(axis=-1), colour_codes(values), CLEAR)
    flat = codes.ravel()
    used = np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))
    if len(used) > most:
        raise InputError(
            f"{path} has {len(used):,} different values, so it is not a mask of classes. "
            "Pass numbered objects as --objects, which takes up to 65,535 in an image."
        )
    if palette is not None:
        shades = [Shade("palette", index, int(palette[index])) for index in used.tolist()]
    elif is_binary:
        shades = [Shade("grey", int(bit), WHITE * bit) for bit in used.tolist()]
    else:
        shades = list(map(_grey if values.ndim == 2 else _coloured, used.tolist()))
    return np.searchsorted(used, codes).astype(np.int16 if most < 2**15 else np.int32), shades


class Legend(NamedTuple):
    classes: Classes
    ways: dict[str, str]  # for each storage: "indices", "colours" or "binary"
    is_one_white: bool = False  # in binary masks of 0 and 1

    def white_and_black(self) -> tuple[int, int]:
        """The classes of a binary mask: white is the one that is not the background."""
        names = self.classes.names
        if len(names) == 1:
            return 0, VOID
        return (0, 1) if is_background(names[1]) else (1, 0)

    def label(self, shade: Shade) -> int | None:
        """A class or VOID. None if it means nothing."""
        way, classes = self.ways.get(shade.storage, "indices"), self.classes
        if shade.colour == CLEAR:
            return self.white_and_black()[1] if way == "binary" else VOID
        if way == "binary":
            is_lit = shade.colour >> 8 & 255 > 127 if shade.colour >= 0 else bool(shade.number)
            is_lit = shade.number == 1 if self.is_one_white else is_lit
            return self.white_and_black()[not is_lit]
        if way == "colours":
            keys, key = colour_codes(classes.colours).tolist(), shade.colour
            is_void = key in (BLACK, WHITE, _VOC_BORDER)
        else:
            keys, key = list(classes.indices), CLEAR if shade.number is None else shade.number
            is_void = key in (255, 65535) or 0 <= key < max(keys)
        return keys.index(key) if key in keys else VOID if is_void else None

    def name(self, shade: Shade) -> str:
        is_colour = self.ways.get(shade.storage) == "colours" or shade.number is None
        return str(
            tuple(shade.colour.to_bytes(3)) if is_colour and shade.colour >= 0 else shade.number
        )

    def sentence(self) -> str:
        if "binary" in self.ways.values():
            white, black = ((*self.classes.names, "void")[c] for c in self.white_and_black())
            tones = ("1", "0") if self.is_one_white else ("white", "black")
            return f"binary: {tones[0]} is {white}, and {tones[1]} is {black}"
        return " or ".join(sorted(set(self.ways.values())))


def _way(shades: list[Shade], classes: Classes) -> str | None:
    """Of the masks that are stored one way. None if they are only black and white."""
    codes = set(colour_codes(classes.colours).tolist()) if classes.coloured else set()
    telling = [shade for shade in shades if shade.colour not in (CLEAR, BLACK, WHITE)]
    if not telling:
        return None
    if any(shade.number is None for shade in telling):
        return "colours"
    if shades[0].storage == "palette":
        return "colours" if codes & {shade.colour for shade in telling} else "indices"
    # Greys are indices, unless they are past the last index and the colour of a class.
    spare = {shade.colour for shade in telling if (shade.number or 0) > max(classes.indices)}
    return "colours" if codes & spare else "indices"


def _is_soft(counts: Counter[Shade]) -> bool:
    """Black and white with blurred outlines, as resizing leaves them."""
    greys = Counter[int | None]()
    for shade, count in counts.items():
        greys[shade.number if shade.storage != "palette" else None] += count
    is_blurred = len(greys) > 8 and None not in greys and greys[255] > greys[1]
    return is_blurred and greys[0] + greys[255] > 0.7 * greys.total()


def _plain_way(shades: Iterable[Shade], classes: Classes) -> str:
    """Of black and white masks that are not binary ones."""
    colours = {shade.colour for shade in shades}
    codes = set(colour_codes(classes.colours).tolist())
    is_drawn = all(shade.storage != "grey" for shade in shades) and colours <= {BLACK, CLEAR}
    return "colours" if classes.coloured and (codes & colours or is_drawn) else "indices"


def decide(counts: Counter[Shade], classes: Classes, wanted: str = "auto") -> Legend:
    """From the pixels of each shade in all the masks. `wanted` is `--mask_values`."""
    stored = defaultdict(list)
    for shade in counts:
        stored[shade.storage].append(shade)
    ways = {storage: _way(shades, classes) for storage, shades in stored.items()}
    told, colours = {way for way in ways.values() if way}, {shade.colour for shade in counts}
    numbers, is_pair = {shade.number for shade in counts} - {CLEAR}, max(classes.indices) <= 1
    is_one_white = numbers == {0, 1} and WHITE not in colours
    if wanted == "auto":
        has_white_class = classes.coloured and WHITE in colour_codes(classes.colours)
        is_two_tone = not told and WHITE in colours and not has_white_class
        is_lone = is_one_white and classes.indices == (0,) and told == {"indices"}
        if is_pair and (is_two_tone or is_lone or _is_soft(counts)):
            wanted = "binary"
    if wanted == "binary":
        if len(classes.names) > 2:
            raise InputError(f"Binary masks show two classes, and there are {len(classes.names)}.")
        both = with_background(classes) if classes.indices == (0,) else classes
        return Legend(both, dict.fromkeys(stored, "binary"), is_one_white)
    if wanted != "auto":
        return Legend(classes, dict.fromkeys(stored, wanted))
    usual = min(told, default=_plain_way(list(counts), classes))
    return Legend(classes, {storage: way or usual for storage, way in ways.items()})
