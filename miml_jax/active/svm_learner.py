"""VG's SVM as the learner of the loop."""

import dataclasses

import jax

from miml_jax.bags import Annotations, Bags
from miml_jax.kernels import Kernel
from miml_jax.msk import examples
from miml_jax.msk import learner as msk
from miml_jax.numerics.arrays import Scalar
from miml_jax.numerics.capacity import Capacity


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SVM:
    """The multi-label set kernel SVM, on the kernel of the state. Its fields are `paper-msk`'s."""

    c: Scalar | None = None
    rounds: int = dataclasses.field(default=3, metadata={"static": True})
    normalised: bool = dataclasses.field(default=True, metadata={"static": True})

    def settings(self, kernel: Kernel) -> msk.Settings:
        return msk.Settings(kernel, self.c, self.rounds, self.normalised)

    def __call__(
        self, bags: Bags, annotations: Annotations, kernel: Kernel, capacity: Capacity | None
    ) -> msk.Model:
        sizes = examples.sizes_for(bags, annotations, capacity, growing=True)
        return msk.fit(bags, annotations, self.settings(kernel), capacity=sizes)
