"""What a user may say of how their files are meant, where that cannot be told from the files."""

from collections.abc import Sequence
from typing import NamedTuple

MASK_VALUES = ("auto", "indices", "colours", "binary")
PAGES = ("z", "t", "channels")
EMPTY = ("unlabelled", "background")


class Reading(NamedTuple):
    """The flags of the same names."""

    bands: Sequence[int] | None = None  # one or three, from 1
    range: Sequence[float] | None = None  # the values that are black and white
    mask_values: str = "auto"
    empty: str = "unlabelled"  # a COCO image without annotations
    tag_columns: Sequence[str] = ()
    objects: str | None = None  # label images, or an export whose shapes are objects
    counted: Sequence[str] = ()  # the names of the classes of things that are counted
    pages: str | None = None  # what a TIFF's unnamed pages are
