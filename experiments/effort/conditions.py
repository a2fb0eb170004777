"""`voi` off the protocol: with no shortlist, in batches, from no labels, and with wrong answers."""

from absl import flags

from experiments.helpers import common, protocol
from experiments.helpers.protocol import Trial

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")

# The kind on which random questions do best under the protocol, for comparison.
_BEST_KIND = {"msrc": "tag"}


def _areas(data: str) -> dict[str, str]:
    voi, random = Trial(data), Trial(data, "random", (_BEST_KIND.get(data, "segmentation"),))
    trials = {
        "`voi`": voi,
        "`voi`, every bag valued": voi._replace(every_bag=True),
        "`voi`, batches of 150 s": voi._replace(batch=150.0),
        "the top scores for 150 s, unconditioned": voi._replace(batch=150.0, condition=False),
        "`voi`, from no labels": voi._replace(start_tags=0),
        "random, from no labels": random._replace(start_tags=0),
        "`voi`, a tenth of the answers wrong": voi._replace(wrong=0.1),
        "random, a tenth wrong": random._replace(wrong=0.1),
    }
    return {k: common.mean_and_error(protocol.areas(protocol.runs(x))) for k, x in trials.items()}


def experiment() -> None:
    common.write_columns("conditions", {data: _areas(data) for data in SETS.value}, "area")


if __name__ == "__main__":
    common.launch(experiment)
