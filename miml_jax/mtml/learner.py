"""MTML-MIL from end to end, and the one-vs-rest SVMs that differ from it only in the last step."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from miml_jax.bags import UNLABELLED, Annotations, Bags, noisy_or
from miml_jax.errors import InputError
from miml_jax.kernels import Kernel, as_pytree
from miml_jax.mtml import clusters, instances, tasks
from miml_jax.mtml.mixture import learn_kernel
from miml_jax.mtml.network import Network, lending, object_network
from miml_jax.mtml.pool import InstancePool, Schedule, as_table, gather, run_here
from miml_jax.mtml.scorer import Scorer, calibrate, expansion, scores, weight_table, with_none
from miml_jax.numerics.arrays import Array


class Settings(NamedTuple):
    kernel: Kernel | None = None  # None: `mixture.learn_kernel`, by the next two settings
    groups: tuple[int, ...] = ()  # lengths of the groups of features that each get a base kernel
    sharpness: float = 1.5  # of the base kernels; see `kernels.default_kernel`
    sample: int = (
        512  # instances clustered for a class, from each of its positive and negative bags
    )
    reviews: int = 8  # rounds of `instances.review`; 0 keeps the clusters' labels, as in SF
    neighbours: int = 4  # of each class in the object network
    visual_share: float = 0.6  # SF's η
    c: float = 1.0  # the cost of a margin violation: SF's c0 and c_t
    sharing: float = 0.3  # λ / (1 + λ): from 0, where a class's tasks are solved apart, to 1
    borrowing: float = 0.0  # see `network.lending`; 0 is SF's classifier
    block: int = 1024  # rows of the largest kernel matrix that an SVM holds
    support: int = 8192  # the most support vectors that the model keeps
    cluster_weights: bool = False  # SF's: each cluster and class weighs the base kernels itself


DEFAULTS = Settings()
# A class wins over "none" where its SVM's score exceeds `_NONE_WEIGHT · none's + _MARGIN`. The
# SVMs score their own examples too well for these to be fitted on them.
_NONE_WEIGHT, _MARGIN = 2.0, 0.3


def _check(settings: Settings) -> None:
    for name, value in settings._asdict().items():
        if name in ("sharpness", "sample", "c", "block", "support") and not 0 < value < np.inf:
            raise InputError(f"The setting {name} is {value}, but must be above 0.")
        if name in ("reviews", "neighbours", "borrowing") and not 0 <= value < np.inf:
            raise InputError(f"The setting {name} is {value}, but must be 0 or more.")
        if name in ("visual_share", "sharing") and not 0 <= value <= 1:
            raise InputError(f"The setting {name} is {value}, but must lie from 0 to 1.")


class Model(NamedTuple):
    scorer: Scorer  # its scores are logits against "none of the classes"
    network: Network
    instance_labels: Int[Array, "bag region"]  # of the training bags, like `Annotations.regions`

    def posteriors(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[jax.Array, "*batch classes"]:
        """Each class's probability. What a row lacks of 1 is "none of the classes"."""
        return jnp.exp(with_none(scores(self.scorer, features))[..., :-1])

    def bag_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        """The probability that each bag shows each class."""
        return noisy_or(self.posteriors(bags.features), bags.mask)


class Labelled(NamedTuple):
    """What the steps before the classifiers yield."""

    kernel: Kernel
    pool: InstancePool
    labels: Int[np.ndarray, "instance"]
    network: Network


def kernel_and_pool(
    bags: Bags, annotations: Annotations, settings: Settings
) -> tuple[Kernel, InstancePool]:
    """Checks the settings, flattens the bags, and learns the kernel unless one is given."""
    _check(settings)
    pool = gather(bags, annotations)
    if settings.kernel is not None:
        return as_pytree(settings.kernel), pool
    return learn_kernel(bags, pool, settings.groups, settings.sharpness), pool


def label_instances(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = DEFAULTS,
    schedule: Schedule = run_here,
) -> Labelled:
    """Learns the kernel, finds which instance each tag belongs to, and builds the network."""
    kernel, pool = kernel_and_pool(bags, annotations, settings)
    labels = pool.given_labels
    if (labels == UNLABELLED).any():
        work = partial(clusters.claims, kernel, pool, settings.sample, settings.cluster_weights)
        labels = instances.settle(pool, schedule("clusters", work, pool.tags.shape[1]))
        if settings.reviews > 0:
            labels = instances.review(kernel, pool, labels, settings.reviews)
    network = object_network(
        kernel, pool, labels, settings.neighbours, settings.visual_share, settings.cluster_weights
    )
    return Labelled(kernel, pool, labels, network)


def finish(
    labelled: Labelled, table: sparse.csr_array, settings: Settings, margin: float | None = None
) -> Model:
    """The model whose support vectors have the weights `[instance, class]` in `table`."""
    scorer = expansion(labelled.kernel, labelled.pool, table, settings.support)
    scorer = calibrate(scorer, labelled.pool, labelled.labels, margin)
    return Model(scorer, labelled.network, as_table(labelled.pool, labelled.labels, UNLABELLED))


def _train(
    labelled: Labelled,
    problem_of: Callable[[int], tasks.Problem],
    shares: Float[np.ndarray, "classes classes"],
    settings: Settings,
    schedule: Schedule,
) -> Model:
    """Solves each class's problem, and that of "none" after them. `shares` mix the classifiers."""
    kernel, pool, labels, _ = labelled

    def with_none(label: int) -> tasks.Problem:
        return (
            problem_of(label)
            if label < len(shares)
            else tasks.none_problem(pool, labels, settings.c)
        )

    work = tasks.solver(kernel, pool, with_none, settings.block, len(shares) + 1)
    table = weight_table(schedule("classifiers", work, len(shares) + 1), len(labels))
    mixing = sparse.csr_array(np.vstack([shares, np.full(len(shares), -_NONE_WEIGHT)], dtype="f4"))
    return finish(labelled, table @ mixing, settings, _MARGIN)


def train_jointly(
    labelled: Labelled, settings: Settings = DEFAULTS, schedule: Schedule = run_here
) -> Model:
    """A multi-task SVM for each class, over its neighbourhood in the network."""
    _, pool, labels, network = labelled
    problem_of = partial(
        tasks.neighbourhood_problem, pool, labels, network, settings.c, settings.sharing
    )
    shares = lending(network, pool.tags, settings.borrowing)
    return _train(labelled, problem_of, shares, settings, schedule)


def train_independently(
    labelled: Labelled, settings: Settings = DEFAULTS, schedule: Schedule = run_here
) -> Model:
    """A plain SVM for each class, against all other instances."""
    problem_of = partial(tasks.one_vs_rest_problem, labelled.pool, labelled.labels, settings.c)
    return _train(labelled, problem_of, np.eye(labelled.pool.tags.shape[1]), settings, schedule)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = DEFAULTS,
    schedule: Schedule = run_here,
) -> Model:
    """SF's MTML-MIL."""
    return train_jointly(label_instances(bags, annotations, settings, schedule), settings, schedule)


def fit_one_vs_rest(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = DEFAULTS,
    schedule: Schedule = run_here,
) -> Model:
    """Independent SVMs on the instance labels that MTML-MIL finds."""
    labelled = label_instances(bags, annotations, settings, schedule)
    return train_independently(labelled, settings, schedule)
