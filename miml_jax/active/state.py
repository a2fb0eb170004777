"""A pool, its observations so far, and what the learner makes of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from miml_jax import ridge
from miml_jax.active import refine
from miml_jax.active.method import Method
from miml_jax.active.shapes import with_shapes
from miml_jax.active.weighing import Weighing
from miml_jax.bags import Annotations, Bags
from miml_jax.kernels import Kernel
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.numerics.capacity import Capacity
from miml_jax.pixels import AnyBags
from miml_jax.questions import Observations, Rules, Values
from miml_jax.questions.observations import Known

# (bags, annotations, kernel, capacity) -> a pytree with `posteriors(features)`, and maybe `status`
Learner = Callable[[Bags, Annotations, Kernel, Capacity | None], Any]


class State(NamedTuple):
    """It holds no ground truth, and follows from the pool and its answers alone.

    So a run that is stopped and started again asks the same next question.
    """

    bags: AnyBags
    annotations: Annotations  # the tags, and the labels of the pool's own instances
    settings: ridge.Settings
    method: Method
    observations: Observations  # the rows that teach, in the order of their answers
    named: Int[Array, "bag classes"]  # this and the next two are as in `Known`
    located: Bool[Array, "bag classes"]
    grouped: Bool[Array, "bag region"]
    kernel_rows: Observations  # those that chose the kernel
    space: ridge.Space
    embedding: Float[Array, "bag region rank"]  # `φ` of every region; zero in the padding
    belief: ridge.Belief
    status: Integer  # the first thing that went wrong under a trace
    spent: Scalar  # the seconds that `step` has paid
    answers: Integer  # and how many answers for
    asked_without_result: Values  # they are not asked again
    learner: Learner | None = None  # None: `ridge` alone
    fitted: Any = None  # that learner's model
    weighing: Weighing | None = None  # of a pool of pixels

    @property
    def known(self) -> Known:
        return Known(self.annotations, self.named, self.located, self.grouped)

    @property
    def rules(self) -> dict[str, Rules]:
        return {kind.name: kind for kind in self.method.kinds}

    @property
    def kinds(self) -> tuple[str, ...]:
        """The names of the kinds of question. A kind's code is its index here."""
        return tuple(self.rules)

    @property
    def instances(self) -> Float[Array, "bag instance rank"]:
        """`φ` of every instance: of the sampled pixels, or the same as `embedding`."""
        return self.space.instances

    @property
    def weights(self) -> Float[Array, "rank outputs"]:
        """The posterior mean of `ridge`'s outputs in `φ`. The last is "none of the classes"."""
        return self.belief.weights

    @property
    def covariance(self) -> Float[Array, "rank rank"]:
        """The posterior covariance of each column of `weights`."""
        return self.belief.covariance

    def model(self) -> Any:
        """The learner's model, with `posteriors(features)` and `bag_posteriors(bags)`."""
        if self.learner is not None:
            return self.fitted
        learned = self.space, self.belief, self.settings
        if not (self.method.guessed_labels or self.method.tilt):
            return ridge.as_model(*learned)
        masks = refine.share_of_masks(self.observations, self.annotations.regions)
        model = refine.refined_model(
            self.bags, self.annotations.tags, *learned, self.weighing, self.method, masks
        )
        if self.weighing is None or self.weighing.shapes is None:
            return model
        return with_shapes(model, self.weighing.shapes, self.space.feature_map, self.method.counted)

    def without_rows(self) -> "State":
        """For compiled code that needs no row, and would compile again whenever the table grew."""
        return self._replace(observations=self.kernel_rows)
