"""The flags that choose a learner and its settings, which `fit` and `simulate` share."""

import logging
from typing import Any

from absl import flags

from miml_jax.bags import Annotations
from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.kernels import KERNEL_NAMES
from miml_jax.learners import LEARNERS, Model, tuning

TUNABLE = ("msk", "paper-msk", "nsk", "ridge", "mlmil")
logger = logging.getLogger(__name__)


def define_positive(values: flags.FlagValues, name: str, default: float | None, text: str) -> None:
    """A flag that takes a finite number above zero."""
    flags.DEFINE_float(name, default, text, flag_values=values)
    flags.register_validator(
        name, lambda x: x is None or 0 < x < float("inf"), "It must be a number above 0.", values
    )


def define_flags(values: flags.FlagValues, default: str, learners: tuple[str, ...]) -> None:
    flags.DEFINE_enum("learner", default, learners, "What learns from the labels.", values)
    flags.DEFINE_enum("kernel", "rbf", KERNEL_NAMES, "The kernel between regions.", values)
    define_positive(values, "sharpness", 1.0, "The kernel's gamma, as a multiple of its default.")
    define_positive(values, "c", None, "The SVM's C. Default: from the data.")
    flags.DEFINE_bool("normalised", True, "Set weights sum to one; off is VG's Eq. 1.", values)


def check_kernel(values: flags.FlagValues, dataset: Dataset) -> None:
    if values.kernel == "chi2" and (dataset.bags.features < 0).any():
        raise InputError("The chi2 kernel is for histograms, which have no negative values.")


def settings_from(
    values: flags.FlagValues, dataset: Dataset, learner: str, tune_on: Annotations | None = None
) -> Any:
    """The settings of one of `TUNABLE`, cross-validated if there are annotations to `tune_on`."""
    fit, settings, _ = LEARNERS[learner]
    check_kernel(values, dataset)
    if hasattr(settings, "normalised"):
        settings = settings._replace(normalised=values.normalised)
    factors = values.sharpness, 1.0
    if tune_on is not None:
        factors = tuning.cross_validate(fit, settings, dataset.bags, tune_on, values.kernel)
        print(
            "Cross-validation chose {:g} times the default gamma and {:g} times C.".format(*factors)
        )
    settings = tuning.scaled(settings, dataset.bags, values.kernel, *factors)
    return settings if values.c is None or learner == "ridge" else settings._replace(c=values.c)


def warn_if_unconverged(model: Model) -> None:
    if not getattr(model, "converged", True):
        logger.warning("The SVM solver ran out of steps, so the model is approximate. Lower --c.")
