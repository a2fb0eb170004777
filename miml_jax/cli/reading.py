"""The flags that override what a command decides about the files that it reads."""

import math
from typing import Any

from absl import flags

from miml_jax.errors import InputError
from miml_jax.io.reading import EMPTY, MASK_VALUES, PAGES, Reading


def define_other_images(values: flags.FlagValues) -> None:
    """What may be said anew of images that a run is applied to."""
    flags.DEFINE_list("range", None, "Black,white in images of over 8 bits.", values)
    flags.DEFINE_enum("pages", None, PAGES, "What a TIFF's unnamed pages are.", values)


def define_reading(
    values: flags.FlagValues, images: bool = True, tags: bool = True, objects: bool = True
) -> None:
    if images:
        flags.DEFINE_list(
            "bands", None, "The bands to show: one, or red,green,blue, from 1.", values
        )
        define_other_images(values)
    flags.DEFINE_enum("mask_values", "auto", MASK_VALUES, "What masks' values stand for.", values)
    flags.DEFINE_enum("empty", EMPTY[0], EMPTY, "What a COCO image without annotations is.", values)
    if objects:
        flags.DEFINE_string(
            "objects", None, "Label images with a number for each object, or an export.", values
        )
        flags.DEFINE_list("counted", [], "The classes of things that are counted.", values)
    if tags:
        flags.DEFINE_list("tag_columns", [], "The columns of --tags that hold tags.", values)


def defined(values: flags.FlagValues) -> list[str]:
    return [name for name in Reading._fields if name in values]


def reading_from(values: flags.FlagValues) -> Reading:
    given: dict[str, Any] = {name: values[name].value for name in defined(values)}
    if bands := given.get("bands"):
        if len(bands) not in (1, 3) or not all(
            x.isdecimal() and 0 < float(x) < 1000 for x in bands
        ):
            raise InputError(f"--bands takes one or three numbers from 1, not {','.join(bands)}.")
        given["bands"] = list(map(int, bands))
    if ends := given.get("range"):
        try:
            low, high = given["range"] = list(map(float, ends))
        except ValueError:
            low = high = math.nan
        if not 0 < high - low < math.inf:
            raise InputError(
                f"--range takes two rising numbers, as in 0,4095, not {','.join(ends)}."
            )
    return Reading(**given)
