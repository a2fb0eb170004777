"""`--strategy`: one of the library's by its name, or a user's function."""

import pkgutil
import sys
from typing import Any

import numpy as np
from absl import flags

from miml_jax.active.loop import Strategy
from miml_jax.active.named import FOR_REGIONS_ALONE, STRATEGIES, pixel_strategy
from miml_jax.errors import InputError
from miml_jax.questions.values import as_values


def define_strategy(values: flags.FlagValues) -> None:
    choices = f"{', '.join(STRATEGIES)}, or a function of yours as module:function"
    flags.DEFINE_string("strategy", "voi", f"What chooses the questions: {choices}.", values)
    flags.register_validator(
        "strategy", lambda name: name in STRATEGIES or ":" in name, f"Use {choices}.", values
    )


def own_strategy(name: str) -> Strategy:
    """The function `module:function`, with its failures and its scores checked."""
    sys.path += [""] * ("" not in sys.path)
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"The strategy {name} cannot be imported ({error!r}). Run the command in its folder, "
            "or put that on PYTHONPATH."
        ) from error

    def strategy(state: Any, seconds: Any, allowed: Any, key: Any) -> Any:
        try:
            scores = as_values(function(state, seconds, allowed, key), allowed._fields)
            return {
                k: np.broadcast_to(x, getattr(allowed, k).shape).astype("f4")
                for k, x in scores.items()
            }
        except Exception as error:
            raise InputError(
                f"The strategy {name} gave no scores of the questions: {error!r}."
            ) from error

    return strategy


def strategy_for_images(name: str) -> Strategy:
    if name in FOR_REGIONS_ALONE:
        raise InputError(f"--strategy {name} goes with --bags: it needs bags of regions.")
    return own_strategy(name) if ":" in name else pixel_strategy(name)
