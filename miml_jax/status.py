"""What compiled code returns in place of raising an error."""

import enum
import logging

from miml_jax.numerics.arrays import Integer
from miml_jax.numerics.tracing import is_concrete


class Status(enum.IntEnum):
    """Why a run ended, or what went wrong. `Status(int(code)).message` says it in words."""

    OK = 0
    OUT_OF_BUDGET = 1
    NOTHING_OPEN = 2
    NOT_WORTH_ASKING = 3
    NAN_SCORES = 4
    UNKNOWN_KIND = 5
    UNKNOWN_BAG = 6
    UNKNOWN_REGION = 7
    INVALID_ANSWER = 8
    OVER_CAPACITY = 9

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "All is well.",
    Status.OUT_OF_BUDGET: "The next answer does not fit the budget.",
    Status.NOTHING_OPEN: "No allowed question of these kinds is left that can be answered.",
    Status.NOT_WORTH_ASKING: (
        "The strategy scores no open question above zero, which means that none is worth its "
        "seconds. If its scores only rank the questions, make them positive."
    ),
    Status.NAN_SCORES: "The strategy's score is NaN for every open question.",
    Status.UNKNOWN_KIND: "There is no such kind of question.",
    Status.UNKNOWN_BAG: "The pool has no such bag.",
    Status.UNKNOWN_REGION: "The bag has no such region.",
    Status.INVALID_ANSWER: (
        'An answer is the index of a class, -2 for "can\'t tell" or -3 for none of the classes. '
        "A segmentation takes one for each instance, or -1 for an instance that it leaves as it "
        "was. An example takes a bag and a pixel, and a fix a pixel and its class."
    ),
    Status.OVER_CAPACITY: (
        "There are more labels or tags than the capacity holds, so the model has not learned them "
        "all. Raise the capacity."
    ),
}


def warn(status: Integer) -> None:
    """Logs a `status` other than OK. Under a trace, the caller has to read it."""
    if is_concrete(status) and int(status) != Status.OK:
        logging.getLogger("miml_jax").warning(Status(int(status)).message)
