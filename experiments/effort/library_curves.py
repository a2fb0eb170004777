"""Learning curves on pixels for `voi`, the baselines and BALD, from the public library alone."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

import miml_jax as miml

GIVEN = [flags.DEFINE_string(n, n, f"As `miml --{n}`.") for n in ("images", "masks", "classes")]
FEATURES = flags.DEFINE_string("features", "dinov2", "The backbone.")
SEEDS = flags.DEFINE_integer("seeds", 4, "They are mapped with `jax.vmap`.", lower_bound=2)
BUDGET = flags.DEFINE_float("budget", 300, "Simulated seconds.")
OUT = flags.DEFINE_string("out", "curves.png", "The figure.")


def bald(state: Any, seconds: Any, allowed: Any, key: jax.Array) -> Any:
    noise = jax.random.normal(key, (16, *state.weights.shape))
    weights = state.weights + jnp.linalg.cholesky(state.covariance) @ noise
    outputs = jnp.einsum("bpd,sdk->sbpk", state.instances, weights[..., :-1])
    draws, entropy = jax.nn.softmax(state.settings.sharpness * outputs), jax.scipy.special.entr
    information = entropy(draws.mean(axis=0)).sum(-1) - entropy(draws).sum(-1).mean(axis=0)
    return {"point": information / seconds.point, "example": 1e-9}


def main(_: Sequence[str]) -> None:
    data = miml.prepare(*(x.value for x in GIVEN), features=FEATURES.value, instances="pixels")
    pool, test = (data.subset(range(first, len(data.names), 2)) for first in (0, 1))
    empty = miml.start(pool.bags, miml.unannotated(pool.bags, len(pool.classes)))
    score = miml.held_out_score(empty, test.bags, test.pixels, miml.scores.mean_iou)
    times, axes = np.linspace(0, BUDGET.value, 21), (figure := Figure()).subplots()

    def curve(seed: Any, strategy: Any) -> jax.Array:
        annotator, key = miml.simulated_annotator(pool.truth, seed), jax.random.key(seed)
        _, steps = miml.run(empty, key, annotator, strategy, BUDGET.value, score=score)
        return steps.score_at(times)

    names = "unceasing_voi", "random", "margin", "balanced_margin", "herding"
    for name, rule in ({n: getattr(miml.strategies, n) for n in names} | {"BALD": bald}).items():
        curves = jax.vmap(curve, (0, None))(np.arange(SEEDS.value), rule)
        mean, error = curves.mean(0), curves.std(0, ddof=1) / np.sqrt(len(curves))
        axes.plot(times, mean, label=name)
        axes.fill_between(times, mean - error, mean + error, alpha=0.2)
        print(f"{name}: {mean[-1]:.3f} ± {error[-1]:.3f}", flush=True)
    axes.set(xlabel="simulated seconds", ylabel="mean IoU")
    axes.legend(frameon=False)
    figure.savefig(OUT.value)


if __name__ == "__main__":
    app.run(main)
