"""The set kernel SVM as a scikit-learn classifier over ragged lists of bags."""

import logging
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Shaped
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from miml_jax.bags import ABSENT, PRESENT, Bags, labels, pack, unannotated
from miml_jax.errors import InputError
from miml_jax.kernels import KERNEL_NAMES
from miml_jax.learners import tuning
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import Sizes, count
from miml_jax.numerics.arrays import Array

Instances = Shaped[Array, "instance feature"]
_BLOCK = 128  # bags predicted at a time


def _room(size: int, smallest: int) -> int:
    """A power of two, so that the folds of a search share their compiled code."""
    return max(smallest, 1 << (int(size) - 1).bit_length())


def _padded(bags: Bags, length: int, width: int) -> Bags:
    more = (0, length - len(bags.mask)), (0, width - bags.mask.shape[1]), (0, 0)
    return Bags(*(np.pad(rows, more[: rows.ndim]) for rows in bags))


class BagClassifier(ClassifierMixin, BaseEstimator):
    """Learns the classes of bags, and of their instances, from the bags' labels alone.

    `X` is a sequence of `[instance, feature]` arrays of any lengths. Features need no scaling. `y`
    has a label for each bag, or is a `[bag, class]` matrix of 0 and 1, or −1 and 1. Of two labels,
    the one that sorts last is the positive one.

    Args:
        kernel: between instances: "rbf", "linear", "quadratic" or "chi2".
        sharpness: the kernel's gamma, as a multiple of a default taken from the training bags.
        strength: the SVM's C, as a multiple of its default.
        rounds: of weighting the instances for each of a bag's labels. With 0, or with one label a
            bag, this is the normalised set kernel (NSK). None takes 3, unless 0 is clearly better
            on held-out bags.

    >>> bags = [np.full((2 + i % 3, 4), i % 2) for i in range(12)]
    >>> BagClassifier().fit(bags, ["no", "yes"] * 6).predict(bags[:2]).tolist()
    ['no', 'yes']
    """

    def __init__(
        self,
        kernel: str = "rbf",
        sharpness: float = 1.0,
        strength: float = 1.0,
        rounds: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.sharpness = sharpness
        self.strength = strength
        self.rounds = rounds

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Sequence[Instances], y: Any) -> Self:
        """Sets `classes_`, `n_features_in_` and `model_`, a `msk.learner.Model`."""
        self._check_parameters()
        bags = self._pack(X)
        present = self._read_targets(y, len(bags.mask))
        self.n_features_in_ = bags.features.shape[-1]
        bags = _padded(bags, _room(len(present), _BLOCK), _room(bags.mask.shape[1], 2))
        annotations = unannotated(bags, present.shape[1])
        annotations.tags[: len(present)] = np.where(present, PRESENT, ABSENT)
        _, sets, points, width = count(bags, annotations)
        room = Sizes(0, _room(sets, 128), _room(points, 512), _room(width, 128))
        settings = msk.Settings(
            rounds=(self.rounds and int(self.rounds)) if self.multilabel_ else 0
        )
        settings = tuning.scaled(
            settings, bags, self.kernel, float(self.sharpness), float(self.strength)
        )
        self.model_ = msk.fit(bags, annotations, settings, capacity=room)
        self._width = bags.mask.shape[1]
        if not self.model_.converged:
            logging.getLogger(__name__).warning("The SVM solver ran out of steps. Lower strength.")
        return self

    def predict_proba(self, X: Sequence[Instances]) -> Float[np.ndarray, "bag classes"]:
        """Rows sum to one, unless `y` was a matrix."""
        check_is_fitted(self, "model_")
        if self.multilabel_ or len(self.classes_) == 2:
            return self._columns(np.array(self._each(self.model_.bag_posteriors, X)))
        # The machines weigh all classes the same.
        weighted = np.array(self._each(self.model_.sole_class_posteriors, X)) * self.class_count_
        return weighted / weighted.sum(axis=1, keepdims=True)

    def predict(self, X: Sequence[Instances]) -> Shaped[np.ndarray, "bag ..."]:
        """Each bag's likeliest label or, if `y` was a matrix, a matrix of its two values."""
        probabilities = self.predict_proba(X)
        if self.multilabel_:
            return self._no_and_yes[(probabilities > 0.5).astype(int)]
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_instances_proba(
        self, X: Sequence[Instances]
    ) -> list[Float[np.ndarray, "instance classes"]]:
        """For each bag. What a row lacks of 1 is "none of the classes"."""
        check_is_fitted(self, "model_")
        padded = self._each(lambda bags: self.model_.posteriors(bags.features), X)
        return [self._columns(rows[: len(bag)]) for rows, bag in zip(padded, X, strict=True)]

    def predict_instances(self, X: Sequence[Instances]) -> list[Shaped[np.ndarray, "instance"]]:
        """Each instance's label or, if `y` was a matrix, its column; −1 is none of them."""
        each = self.predict_instances_proba(X)
        if not self.multilabel_:
            return [self.classes_[rows.argmax(axis=1)] for rows in each]
        flat = np.maximum(np.asarray(labels(np.concatenate(each))), -1)
        return np.split(flat, np.cumsum([len(rows) for rows in each[:-1]], dtype=int))

    def _check_parameters(self) -> None:
        if self.kernel not in KERNEL_NAMES:
            raise InputError(f"kernel is one of {', '.join(KERNEL_NAMES)}, not {self.kernel!r}.")
        for name in ("sharpness", "strength"):
            if not (isinstance(value := getattr(self, name), Real) and 0 < float(value) < np.inf):
                raise InputError(f"{name} is a number above 0, not {value!r}.")
        if not (isinstance(rounds := self.rounds or 0, int | np.integer) and rounds >= 0):
            raise InputError(f"rounds is None or a whole number from 0, not {self.rounds!r}.")

    def _pack(self, X: Sequence[Instances]) -> Bags:
        bags = pack(list(X))
        if self.kernel == "chi2" and (bags.features < 0).any():
            raise InputError("The chi2 kernel is for histograms, and X has negative values.")
        return bags

    def _read_targets(self, y: Any, num_bags: int) -> Bool[np.ndarray, "bag classes"]:
        """Which classes each bag shows. Two labels make one class."""
        y = y.toarray() if issparse(y) else y
        kind, y = type_of_target(y, "y"), np.asarray(y)
        if kind not in ("binary", "multiclass", "multilabel-indicator"):
            raise InputError(f"y is {kind}. Pass a label for each bag, or a matrix of 0 and 1.")
        if len(y) != num_bags:
            raise InputError(f"There are {num_bags} bags, but labels for {len(y)}.")
        self.multilabel_ = kind == "multilabel-indicator"
        self.classes_ = np.arange(y.shape[1]) if self.multilabel_ else np.unique(y)
        if len(self.classes_) < 2:
            raise InputError(f"Every bag has the label {y.flat[0]}. It takes two to learn from.")
        if self.multilabel_:
            values = np.unique(y)
            self._no_and_yes = values if len(values) == 2 else np.array([min(values[0], 0), 1])
            present = y == self._no_and_yes[1]
            if (
                y.shape[1] == 2
            ):  # scikit-learn's scorers take two `classes_` for one yes-or-no label
                self.classes_ = np.tile(self._no_and_yes, (2, 1))
        else:
            present = y.reshape(-1, 1) == self.classes_
        self.class_count_ = present.sum(axis=0)
        return present[:, 1:] if kind == "binary" else present

    def _each(
        self, function: Callable[[Bags], Float[Array, "bag ..."]], X: Sequence[Instances]
    ) -> list[Float[np.ndarray, "..."]]:
        """The row of `function` for each bag, computed in blocks of one shape."""
        bags, rows = self._pack(X), list[np.ndarray]()
        if (found := bags.features.shape[-1]) != self.n_features_in_:
            raise InputError(f"X has {found} features, but the model has {self.n_features_in_}.")
        width = _room(bags.mask.shape[1], self._width)
        for start in range(0, len(bags.mask), _BLOCK):
            block = Bags(*(part[start : start + _BLOCK] for part in bags))
            rows.extend(np.asarray(function(_padded(block, _BLOCK, width)))[: len(block.mask)])
        return rows

    @staticmethod
    def _columns(posteriors: Float[np.ndarray, "row classes"]) -> Float[np.ndarray, "row column"]:
        """With a column for the negative label, where there is a single class."""
        return np.hstack([1 - posteriors, posteriors]) if posteriors.shape[1] == 1 else posteriors
