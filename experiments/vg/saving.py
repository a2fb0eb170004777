"""What does VG's saving of 47% need: other features, another learner or rule, or a larger pool?

Each of the four is the paper's or today's. The rule looks ahead with its own learner, and either
learner is fitted to the answers and scored. All combinations are run but the slowest.
"""

import itertools

from experiments.helpers import common, vg_runs
from experiments.helpers.vg_loop import Rule
from experiments.helpers.vg_runs import Trial

POOLS = {32: Trial(is_small=True, start_tags=3), 118: Trial()}
FEATURES, RULES = {"textons": "textons", "DINOv2": "dinov2"}, ("paper-voi", "voi")
_SLOWEST = 118, "DINOv2", "paper-voi"


def experiment() -> None:
    rows = []
    cases = [case for case in itertools.product(POOLS, FEATURES, RULES) if case != _SLOWEST]
    for pool, features, rule in cases[1:2] if common.TINY.value else cases:
        trial = POOLS[pool]._replace(features=FEATURES[features])
        active, random = (vg_runs.runs(trial._replace(rule=Rule(x))) for x in (rule, "random"))
        for learner in vg_runs.LEARNERS:
            row = {"pool": pool, "features": features, "rule": f"`{rule}`", "learner": learner}
            row["all labels"] = common.mean_and_error([run["ceiling"][learner] for run in active])
            rows.append(row | vg_runs.savings(active, random, learner))
    common.write_table("vg_saving", rows)


if __name__ == "__main__":
    common.launch(experiment)
