"""`paper-voi` with its shortcuts, scored by `ridge`, against random questions of all kinds."""

from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial

SETS = flags.DEFINE_list("sets", ["msrc"], "The image sets.")


def experiment() -> None:
    rows, figure = [], Figure((5.5, 4), layout="constrained")
    axes = figure.subplots()
    for data in SETS.value:
        for strategy in ("paper-voi", "random"):
            results = protocol.runs(Trial(data, strategy))
            rows.append(
                {
                    "set": data,
                    "strategy": strategy,
                    "area": common.mean_and_error(protocol.areas(results)),
                    **protocol.shares(results),
                }
            )
            protocol.draw_curve(axes, results, label=f"{data}: {strategy}")
    axes.legend(frameon=False)
    common.write_table("paper_voi", rows)
    common.write_figure("paper_voi", figure)


if __name__ == "__main__":
    common.launch(experiment)
