"""`voi` away from the protocol: in batches, from no labels, and with wrong answers."""

from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")

# The kind on which random questions do best under the protocol, for comparison.
_BEST_KIND = {"msrc": "tag"}


def experiment() -> None:
    rows, figure = [], Figure((5 * len(SETS.value), 3.8), layout="constrained")
    for data, axes in zip(
        SETS.value, figure.subplots(1, len(SETS.value), squeeze=False)[0], strict=True
    ):
        voi, random = Trial(data), Trial(data, "random", (_BEST_KIND.get(data, "segmentation"),))
        trials = {
            "voi, one at a time": voi,
            "voi, batches of 150 s": voi._replace(batch=150.0),
            "voi, top scores for 150 s": voi._replace(batch=150.0, condition=False),
            "voi, from no labels": voi._replace(start_tags=0),
            f"random {random.kinds[0]}s, from no labels": random._replace(start_tags=0),
            "voi, a tenth wrong": voi._replace(wrong=0.1),
            f"random {random.kinds[0]}s, a tenth wrong": random._replace(wrong=0.1),
        }
        for name, trial in trials.items():
            results = protocol.runs(trial)
            last = [result["class_accuracy"][-1] for result in results]
            area = common.mean_and_error(protocol.areas(results))
            rows.append(
                {"set": data, "run": name, "area": area, "at the end": common.mean_and_error(last)}
            )
            protocol.draw_curve(axes, results, label=name)
        axes.set(title=data, ylim=(0.5, None))
        axes.legend(frameon=False, fontsize=8, loc="lower right")
    common.write_table("conditions", rows)
    common.write_figure("conditions", figure)


if __name__ == "__main__":
    common.launch(experiment)
