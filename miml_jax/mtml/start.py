"""Joins the two papers: SF's instance labels as the starting weights of VG's set kernel."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from miml_jax.bags import PRESENT, UNKNOWN, UNLABELLED, Annotations, Bags, open_tags
from miml_jax.msk import learner as msk
from miml_jax.mtml.learner import label_instances
from miml_jax.mtml.pool import as_table
from miml_jax.numerics.arrays import Array
from miml_jax.numerics.tracing import from_host

# Clusters can swap two classes that always occur together, and re-weighting never undoes a firm
# start. So they are only a hint, and the rest is spread over the bag's tags and the negative class.
_TRUST = 0.1


def starting_posteriors(bags: Bags, annotations: Annotations) -> Float[Array, "bag region classes"]:
    """For the `start` of `msk.learner.fit`, on the host. All zeros if there is no tag to locate.

    Clusters are judged against the bags that lack a class, so the tags must be complete.
    """
    tags = np.asarray(annotations.tags)
    waiting = tags[np.asarray(open_tags(annotations, bags.mask)[0])[:, :-1].any(axis=1)]
    if not len(waiting) or (waiting == UNKNOWN).any():
        return np.zeros((*bags.mask.shape, tags.shape[1]), np.float32)
    found = label_instances(bags, annotations)
    certain = jax.nn.one_hot(as_table(found.pool, found.labels, UNLABELLED), tags.shape[1])
    present = tags[:, None] == PRESENT
    return _TRUST * certain + (1 - _TRUST) * present / (present.sum(axis=-1, keepdims=True) + 1)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: msk.Settings = msk.Settings(),  # noqa: B008
    capacity: int | Sequence[int] | None = None,
) -> msk.Model:
    """The set kernel SVM, started from the clusters. A trace calls back to the host for those.

    With one class or no re-weighting, a set's weights stay equal and there is nothing to start.
    """
    start, classes = None, annotations.tags.shape[1]
    if settings.rounds != 0 and classes > 1:
        shape = np.empty((*bags.mask.shape, classes), np.float32)
        start = from_host(starting_posteriors, shape, bags, jax.device_put(annotations))
    return msk.fit(bags, annotations, settings, start, capacity)
