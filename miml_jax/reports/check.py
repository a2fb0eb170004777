"""A check's findings, as JSON and as text."""

import math
from collections.abc import Sequence
from typing import Any

from miml_jax.counts import Counts
from miml_jax.quality import Interval, Quality

BY_CLASS = Quality._fields[1:]


def _ends(interval: Interval, *place: int) -> dict[str, float | None]:
    values = (float(end[place]) for end in interval)
    return {k: None if math.isnan(x) else x for k, x in zip(Interval._fields, values, strict=True)}


def quality_json(found: Quality, classes: Sequence[str]) -> dict[str, Any]:
    """`mean_iou` as `{estimate, low, high}`, and the other scores likewise by class name."""
    each = {
        score: {name: _ends(getattr(found, score), label) for label, name in enumerate(classes)}
        for score in BY_CLASS
    }
    return {"mean_iou": _ends(found.mean_iou), **each}


def interval_text(ends: dict[str, Any], form: str = ".3f") -> str:
    if ends["estimate"] is None:
        return "-"
    return "{} ({} to {})".format(*(format(ends[name], form) for name in Interval._fields))


def quality_text(shown: dict[str, Any]) -> str:
    """Of `quality_json`."""
    rows = [["", *BY_CLASS]]
    rows += [[name, *(interval_text(shown[s][name]) for s in BY_CLASS)] for name in shown["iou"]]
    width = max(len(row[0]) for row in rows) + 2
    lines = [(row[0].ljust(width) + "".join(f"{x:<25}" for x in row[1:])).rstrip() for row in rows]
    return "\n".join([f"mean IoU {interval_text(shown['mean_iou'])}", "", *lines])


def count_json(counts: Counts, classes: Sequence[str]) -> dict[str, Any]:
    by_class = {classes[label]: own._asdict() for label, own in counts.by_class.items()}
    own = {"count": counts.total._asdict(), "count_by_class": by_class}
    return own | {"found": counts.found, "windows": counts.windows}


def count_text(counts: Counts) -> str:
    total = interval_text(counts.total._asdict(), ",.0f")
    return (
        f"By {counts.windows} dotted windows, there are {total} objects, with a 90% interval. "
        f"The model has found {counts.found:,}."
    )
