"""The objectives of an SVM without a bias, from the `alpha` and `slopes` of `svm.box.solve_box`."""

import numpy as np


def dual_objective(alpha, slopes):
    """`Σα − ½‖w‖²`, where the linear term is all ones."""
    return np.sum(alpha * (1 + slopes)) / 2


def duality_gap(alpha, slopes, upper):
    """The primal objective, `½‖w‖² + Σ upper · hinge`, less the dual."""
    return np.sum(upper * np.maximum(slopes, 0.0) - alpha * slopes)
