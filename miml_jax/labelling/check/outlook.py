"""What more answers should bring, judged by what the later half of them has brought."""

from typing import NamedTuple

import numpy as np

from miml_jax.bags import take
from miml_jax.labelling.check.subject import Subject
from miml_jax.labelling.marking import clicks_of
from miml_jax.quality import Interval, Quality

_USUAL_GAIN = 0.1  # the share of what an IoU lacks of 1 that twice the answers add
_TRUST = 0.4  # in what the points say of the last doubling, against that
_SETTLED = 600.0  # seconds of answers, before which a run may still leap past its ceiling
_FADING = 0.6  # each doubling adds this much of what the one before did


class Outlook(NamedTuple):
    """For the mean IoU, or for one class's."""

    now: Interval
    doubling: float  # what as many answers again should add
    doubling_at_best: float

    def next_minute(self, seconds: float) -> float:
        """After so many `seconds` of answers."""
        return float(min(self.doubling * np.log2(1 + 60 / max(seconds, 60)), 1 - self.now.estimate))

    def ceiling(self) -> float:
        """What any number of such answers should stay below."""
        return float(self.now.high + self.doubling_at_best / (1 - _FADING))

    def verdict(self, target: float, seconds: float, at_least: float) -> str:
        """`at_least` is a bound that holds however often someone looks at it."""
        if at_least >= target:
            return "met"
        if self.now.estimate >= target:
            return "probably met"
        return "out of reach" if seconds >= _SETTLED and self.ceiling() < target else "not yet"


def iou_of(found: Quality, label: int | None) -> Interval:
    """One class's, or the mean. A class that is nowhere may yet have any IoU."""
    ends = found.mean_iou if label is None else [end[label] for end in found.iou]
    return Interval(*(np.nan_to_num(x, nan=y) for x, y in zip(ends, (0, 0, 1), strict=True)))


def outlook(now: Quality, at_half: Quality, label: int | None = None) -> Outlook:
    own = iou_of(now, label)
    gained, usual = own.estimate - iou_of(at_half, label).estimate, _USUAL_GAIN * (1 - own.estimate)
    again = min(_FADING * gained, 5 * usual)  # the first answers bring a leap that none repeat
    likely = max(0.0, _TRUST * again + (1 - _TRUST) * usual)
    return Outlook(own, float(likely), float(max(again, usual)))


def at_half(subject: Subject) -> Subject:
    """With the model of the earlier half of the observations."""
    assert subject.labelling is not None
    rows = subject.labelling.answer_rows()
    counts = np.cumsum(clicks_of(rows))
    state = subject.labelling.told(take(rows, counts <= max(counts.max(initial=0) / 2, 1)))
    return subject._replace(run=subject.run._replace(model=state.model()))
