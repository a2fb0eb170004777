"""What a simulated annotator knows."""

from typing import NamedTuple

from miml_jax.arrays import Array
from miml_jax.bags import Annotations


class Annotator(NamedTuple):
    """Every answer is drawn in advance, so that all strategies meet the same annotator."""

    truth: Annotations
    turns: Array  # [bag, class]: a bag's tags are named in rising order of this
    said_tags: Array  # [bag, class] what is said when that class's turn comes
    said_regions: Array  # [bag, region]
