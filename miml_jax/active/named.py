"""The strategies that commands and experiments know by name."""

from collections.abc import Collection
from functools import partial

from miml_jax.active import baselines, paper_voi, voi
from miml_jax.active.loop import Strategy
from miml_jax.active.oracle import oracle
from miml_jax.active.risk import RISK, Risk
from miml_jax.msk import learner as msk
from miml_jax.questions import KINDS
from miml_jax.questions.truth import Annotator

STRATEGIES = ("voi", "paper-voi", "random", "margin", "balanced-margin", "herding", "miu", "oracle")
FOR_REGIONS_ALONE = ("paper-voi", "oracle")


def named_strategy(
    name: str,
    annotator: Annotator | None = None,
    kinds: Collection[str] = KINDS,
    risk: Risk = RISK,
    options: paper_voi.Options = paper_voi.Options(),  # noqa: B008
    settings: msk.Settings = msk.Settings(),  # noqa: B008
) -> Strategy:
    """Only `oracle` is given the `annotator`. `options` and `settings` are for `paper-voi`."""
    strategies: dict[str, Strategy] = {
        "voi": partial(voi.voi, risk=risk),
        "paper-voi": partial(
            paper_voi.paper_voi, risk=risk, options=options, settings=settings, kinds=kinds
        ),
        "random": baselines.random,
        "margin": baselines.margin,
        "balanced-margin": baselines.balanced_margin,
        "herding": baselines.herding,
        "miu": baselines.miu,
        "oracle": oracle(annotator),  # type: ignore[arg-type]
    }
    return strategies[name]


def pixel_strategy(name: str) -> Strategy:
    """On images, a person or a budget says when to stop, and not `voi`."""
    return voi.unceasing if name == "voi" else named_strategy(name)
