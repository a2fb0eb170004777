"""Does `voi` follow prices? One kind's price is tripled, or cut to a third."""

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial
from miml_jax.questions import KINDS, SECONDS

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")
FACTORS = (1 / 3, 1.0, 3.0)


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
    rows, figure = [], Figure((4.5 * len(SETS.value), 3.2), layout="constrained")
    for data, axes in zip(
        SETS.value, figure.subplots(1, len(SETS.value), squeeze=False)[0], strict=True
    ):
        for index, kind in enumerate(KINDS):
            shares = []
            for factor in FACTORS:
                prices = tuple(
                    x * (factor if k == kind else 1) for k, x in zip(KINDS, SECONDS, strict=True)
                )
                results = protocol.runs(Trial(data, prices=prices))
                spent = protocol.spending(results)[:, -1]
                shares.append(spent[index] / spent.sum())
                name, best = max(
                    _single_kinds(data, prices).items(), key=lambda item: item[1].mean()
                )
                rows.append(
                    {
                        "set": data,
                        "price": f"{kind} {prices[index]:.3g} s",
                        "share of that kind": f"{shares[-1]:.0%}",
                        "voi": common.mean_and_error(protocol.areas(results)),
                        "best single kind": f"{common.mean_and_error(best)} ({name})",
                    }
                )
            axes.plot(["a third", "usual", "tripled"], shares, "o-", label=kind)
        axes.set(title=data, xlabel="price of the kind", ylabel="its share of the seconds")
        axes.legend(frameon=False)
    common.write_table("prices", rows)
    common.write_figure("prices", figure)


if __name__ == "__main__":
    common.launch(experiment)
