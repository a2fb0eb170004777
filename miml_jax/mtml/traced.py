"""SF's learners under `jit` and `vmap`.

The sizes of their problems depend on what the clusters find, so they are fitted on the host. A
trace calls back for them, and gets a model that is padded to fixed shapes, and has no gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from miml_jax.bags import Annotations, Bags
from miml_jax.kernels import as_pytree
from miml_jax.mtml import learner, miles
from miml_jax.mtml.mixture import base_kernels
from miml_jax.mtml.network import Network
from miml_jax.mtml.pool import pad
from miml_jax.mtml.scorer import Scorer
from miml_jax.numerics.arrays import capacity
from miml_jax.numerics.tracing import from_host

_NUMBERS = ("sharpness", "visual_share", "c", "sharing", "borrowing")  # settings that may be traced


def _blank_model(bags: Bags, classes: int, settings: learner.Settings, model: type) -> Any:
    """Zeros in the shapes of the largest model."""
    kernel = settings.kernel
    if kernel is None:
        kernel = jax.eval_shape(lambda own: base_kernels(own, settings.groups, 1.0), bags)
    size = capacity(min(bags.mask.size, settings.support), 256)
    shapes = (size, bags.features.shape[-1]), (size, classes), (classes,)
    scorer = Scorer(kernel, *(np.zeros(shape, np.float32) for shape in shapes))
    if model is miles.Model:
        return miles.Model(scorer)
    table = np.zeros((classes, classes), np.float32)
    network = Network(table, table, table, table > 0)
    return learner.Model(scorer, network, np.zeros(bags.mask.shape, np.int32))


def called_back(
    fit: Callable[..., Any],
    model: type,
    bags: Bags,
    annotations: Annotations,
    settings: learner.Settings,
) -> Any:
    """`fit(bags, annotations, settings)`, which returns a `model`, from within a trace."""
    if settings.kernel is not None:
        settings = settings._replace(kernel=as_pytree(settings.kernel))
    blank = _blank_model(bags, annotations.tags.shape[1], settings, model)

    def padded(bags: Bags, annotations: Annotations, kernel: Any, numbers: dict[str, Any]) -> Any:
        plain: dict[str, Any] = {name: float(value) for name, value in numbers.items()}
        own = settings._replace(kernel=kernel, **plain)
        fitted, size = jax.device_get(fit(bags, annotations, own)), len(blank.scorer.points)
        points, weights = (pad(rows, size) for rows in fitted.scorer[1:3])
        return fitted._replace(scorer=fitted.scorer._replace(points=points, weights=weights))

    numbers = {name: getattr(settings, name) for name in _NUMBERS}
    return from_host(padded, blank, bags, jax.device_put(annotations), settings.kernel, numbers)
