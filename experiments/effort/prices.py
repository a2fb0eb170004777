"""Does `voi` follow prices? One kind's price is tripled, or cut to a third."""

import itertools
from typing import Any

import numpy as np
from absl import flags

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial
from miml_jax.questions import KINDS, SECONDS

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")
FACTORS = {"a third": 1 / 3, "tripled": 3.0}


def _single_kinds(data: str, prices: tuple[float, ...]) -> dict[str, np.ndarray]:
    """The areas of the baselines that ask one kind. Each feels only the price of its own kind.

    Of `margin` and `herding`, the one that is better at the usual price stands for both.
    """
    found = {}
    active = max(
        ("margin", "herding"),
        key=lambda name: protocol.areas(protocol.runs(Trial(data, name, ("region",)))).mean(),
    )
    for strategy, kind in [*(("random", kind) for kind in KINDS), (active, "region")]:
        own = tuple(
            new if k == kind else old for k, new, old in zip(KINDS, prices, SECONDS, strict=True)
        )
        found[f"{strategy} {kind}s"] = protocol.areas(
            protocol.runs(Trial(data, strategy, (kind,), own))
        )
    return found


def experiment() -> None:
    rows = []
    for data, (index, kind) in itertools.product(SETS.value, enumerate(KINDS)):
        row: dict[str, Any] = {"set": data, "kind": kind}
        for name, factor in FACTORS.items():
            prices = tuple(x * factor ** (at == index) for at, x in enumerate(SECONDS))
            results = protocol.runs(Trial(data, prices=prices))
            best = max(map(np.mean, _single_kinds(data, prices).values()))
            row[f"{name}: share"] = protocol.shares(results)[f"{kind}s"]
            row[f"{name}: `voi`"] = protocol.areas(results).mean()
            row[f"{name}: best single kind"] = best
        rows.append(row)
    common.write_table("prices", rows)


if __name__ == "__main__":
    common.launch(experiment)
